//go:build !race

package racesync

// Release does nothing without the race detector.
func Release(uint64) {}

// Acquire does nothing without the race detector.
func Acquire(uint64) {}
