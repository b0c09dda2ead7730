package shm

import (
	"bytes"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// A copy through the kernel pins every page that it touches, which on small pages takes as long as the copying.
// So a long buffer that keeps being used is moved to huge pages, once its copies have lost about what that costs.

const (
	hugePage  = 2 << 20
	hugeAfter = 8 // uses
	// maxCounted bounds the buffers whose uses are remembered.
	maxCounted = 1024
)

// hugeOnRequest is false where the system gives huge pages unasked, or its owner wants none.
var hugeOnRequest = sync.OnceValue(func() bool {
	mode, _ := os.ReadFile("/sys/kernel/mm/transparent_hugepage/enabled")
	return bytes.Contains(mode, []byte("[madvise]"))
})

type span struct {
	start uintptr
	bytes int
}

// A hugePagePromoter counts the uses of private buffers.
type hugePagePromoter struct {
	mu   sync.Mutex
	uses map[span]int
}

func (p *hugePagePromoter) recordUse(buf []byte) {
	if pages := p.due(buf); pages != nil && hugeOnRequest() {
		_ = unix.Madvise(pages, unix.MADV_COLLAPSE) // fails before Linux 6.1, or for lack of free huge pages
	}
}

// due counts a use, and returns the part of buf to move now, or nil. Memory round buf may be unused, and should stay unpaged.
func (p *hugePagePromoter) due(buf []byte) []byte {
	buf = buf[min(int(-addressOf(buf)%hugePage), len(buf)):]
	if buf = buf[:len(buf)&^(hugePage-1)]; len(buf) == 0 {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.uses == nil || len(p.uses) > maxCounted {
		p.uses = map[span]int{}
	}
	key := span{addressOf(buf), len(buf)}
	if p.uses[key]++; p.uses[key] != hugeAfter {
		return nil
	}
	return buf
}
