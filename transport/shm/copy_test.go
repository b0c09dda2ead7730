package shm

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestCopyAgreesWithTheBuiltIn(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	src, got, want := noise(random, 32<<10), make([]byte, 32<<10), make([]byte, 32<<10)
	for range 2000 {
		to, from := random.IntN(100), random.IntN(100)
		room, size := random.IntN(4*stringCopyFrom), random.IntN(4*stringCopyFrom)
		if Copy(got[to:][:room], src[from:][:size]) != copy(want[to:][:room], src[from:][:size]) || !bytes.Equal(got, want) {
			t.Fatalf("%d bytes from offset %d, into %d at offset %d, are copied wrongly", size, from, room, to)
		}
	}
}
