//go:build race

package rawio

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// Only the ordinary calls tell the race detector which bytes they touch, and that an answer comes after its question.
var read, write, writev = syscall.Read, syscall.Write, unix.Writev
