package shm

import (
	"bytes"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// A copy through the kernel pins every page that it touches, which on small pages takes as long as the copying.
// So a long buffer that keeps being used is moved to huge pages, once its copies have wasted about as much
// time as the move takes.

const (
	hugePage  = 2 << 20
	hugeAfter = 8 // uses
	// maxCounted bounds the buffers whose uses are remembered.
	maxCounted = 1024
)

// hugeOnRequest reports whether transparent huge pages are set to madvise. Otherwise they are always or never used.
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
	pages := p.due(buf)
	if pages != nil && hugeOnRequest() {
		_ = unix.Madvise(pages, unix.MADV_COLLAPSE) // fails before Linux 6.1, or for lack of free huge pages
	}
}

// due counts a use, and returns the part of buf to move now, or nil. That is only the huge pages wholly
// inside buf, because the memory around it may be unused and should not be given real pages.
func (p *hugePagePromoter) due(buf []byte) []byte {
	buf = buf[min(int(-addressOf(buf)%hugePage), len(buf)):]
	buf = buf[:len(buf)&^(hugePage-1)]
	if len(buf) == 0 {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.uses == nil || len(p.uses) > maxCounted {
		p.uses = map[span]int{}
	}
	key := span{addressOf(buf), len(buf)}
	p.uses[key]++
	if p.uses[key] != hugeAfter {
		return nil
	}
	return buf
}
