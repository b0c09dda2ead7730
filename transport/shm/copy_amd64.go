//go:build !race && !purego && !noasm

package shm

func copyLong(dst, src []byte) {
	// Some of AMD's CPUs copy very slowly if dst is just ahead of src within a page, since they take that for an overlap.
	ahead := (addressOf(dst) - addressOf(src)) % 4096
	if !hasStringCopy || ahead > 0 && ahead < 32 {
		copy(dst, src)
		return
	}
	stringCopy(&dst[0], &src[0], len(dst))
}

//go:noescape
func stringCopy(dst, src *byte, n int)
