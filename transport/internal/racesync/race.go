//go:build race

package racesync

import (
	"runtime"
	"unsafe"
)

// clocks provides the addresses by which the detector tells channels apart. If two channels hash to the same one,
// that can hide a race, but cannot cause a false report.
var clocks [1 << 12]uint64

func clock(channel uint64) unsafe.Pointer {
	return unsafe.Pointer(&clocks[channel*0x9e3779b97f4a7c15>>52])
}

// Release is called before something is sent. channel is any number that both ends know.
func Release(channel uint64) { runtime.RaceReleaseMerge(clock(channel)) }

// Acquire is called after something has been received on a channel.
func Acquire(channel uint64) { runtime.RaceAcquire(clock(channel)) }
