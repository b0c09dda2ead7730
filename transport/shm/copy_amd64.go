//go:build !race && !purego && !noasm

package shm

func copyLong(dst, src []byte) int {
	// Some of AMD's CPUs copy very slowly if dst is just ahead of src within a page, since they take that for an overlap.
	n, ahead := min(len(dst), len(src)), (addressOf(dst)-addressOf(src))%4096
	if n < stringCopyFrom || !hasStringCopy || ahead > 0 && ahead < 32 {
		return copy(dst, src)
	}
	stringCopy(&dst[0], &src[0], n)
	return n
}

//go:noescape
func stringCopy(dst, src *byte, n int)
