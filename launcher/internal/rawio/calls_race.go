//go:build race

package rawio

import "syscall"

// Only the ordinary calls tell the race detector which bytes they touch, and that an answer comes after its question.
var read, write = syscall.Read, syscall.Write
