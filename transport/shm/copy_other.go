//go:build !amd64 || race || purego || noasm

package shm

// copyLong is plain Go under the race detector too, which cannot see what assembly touches.
func copyLong(dst, src []byte) int { return copy(dst, src) }
