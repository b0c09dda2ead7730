// Package racesync tells the race detector that a send happens before its receive, when ranks are goroutines of one
// process. The detector cannot see the order that shared memory and raw sockets give by itself.
package racesync
