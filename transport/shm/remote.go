package shm

import (
	"errors"
	"fmt"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ErrGone says that a rank closed or failed while its memory was in use.
var ErrGone = errors.New("it has left the job")

const (
	// keptViews bounds the number of peers' allocations that stay mapped between calls.
	keptViews = 1024
	// staleBytes bounds the size of those that stay mapped although their owners have freed them.
	staleBytes = 64 << 20
	// maxCopy bounds the bytes of one system call, because the garbage collector cannot stop the goroutine during it.
	maxCopy = 4 << 20
)

// A Remote reads and writes buffers of the host's other ranks with a single copy: through a mapping
// if they came from Alloc, and otherwise through the kernel. It serves one goroutine at a time.
type Remote struct {
	segment   *Segment
	views     map[int64][]byte // by offset in the file
	reachable map[int]bool
	freed     int64 // preamble.freed when Trim last unmapped the views
}

// NewRemote returns a Remote, which must be closed before the segment is.
func (s *Segment) NewRemote() *Remote {
	return &Remote{segment: s, views: map[int64][]byte{}, reachable: map[int]bool{}}
}

// Close unmaps what View returned. The Remote may be used again.
func (r *Remote) Close() {
	for _, memory := range r.views {
		unmap(memory)
	}
	clear(r.views)
}

// Trim unmaps all views if there are many, or if much memory has been freed since it last did.
func (r *Remote) Trim() {
	if freed := at[preamble](r.segment.head, 0).freed.Load(); len(r.views) > keptViews || freed-r.freed > staleBytes {
		r.freed = freed
		r.Close()
	}
}

// View returns size bytes at a shared location.
func (r *Remote) View(p *Location, size int) ([]byte, error) {
	memory, ok := r.views[p.region]
	if !ok {
		var err error
		if memory, err = r.segment.mapExisting(p.region, int(p.size)); err != nil {
			return nil, err
		}
		r.views[p.region] = memory
	}
	return memory[p.offset:][:size], nil
}

// allowSiblingAccess lets the descendants of this process's parent reach its memory, where Yama would refuse that.
func allowSiblingAccess() {
	if parent := os.Getppid(); parent > 1 {
		_ = unix.Prctl(unix.PR_SET_PTRACER, uintptr(parent), 0, 0, 0) // fails where there is no Yama
	}
}

// Reaches reports whether the kernel lets this rank copy to and from another's private memory.
func (r *Remote) Reaches(rank int) bool {
	s := r.segment
	reachable, tried := r.reachable[rank]
	if peer := s.mailbox(rank); !tried && s.singleCopy && peer.state.Load() == present {
		// The cookie proves that the process id means the same here as in the peer's namespace.
		cookie := new(uint64)
		buf := unsafe.Slice((*byte)(unsafe.Pointer(cookie)), 8)
		reachable = crossCopy(unix.SYS_PROCESS_VM_READV, peer, buf, peer.address) == nil && *cookie == peer.cookie &&
			crossCopy(unix.SYS_PROCESS_VM_WRITEV, peer, buf, peer.address) == nil
		r.reachable[rank] = reachable
	}
	return reachable
}

// CanCopy reports whether Pull and Push work on a location in the given rank's memory.
func (r *Remote) CanCopy(rank int, p *Location) bool {
	return p.Shared() || p.address != 0 && r.Reaches(rank)
}

// Pull fills dst from a rank's buffer, starting offset bytes into it.
func (r *Remote) Pull(dst []byte, rank int, p *Location, offset int) error {
	peer := r.segment.mailbox(rank)
	var err error
	if p.Shared() {
		var view []byte
		if view, err = r.View(p, offset+len(dst)); err == nil {
			copy(dst, view[offset:])
		}
	} else {
		err = crossCopy(unix.SYS_PROCESS_VM_READV, peer, dst, p.address+uint64(offset))
	}
	if peer.state.Load() != present { // if it has left, its program may have changed the buffer
		return ErrGone
	}
	return err
}

// Push copies src into a rank's buffer, starting offset bytes into it.
func (r *Remote) Push(rank int, p *Location, offset int, src []byte) error {
	peer := r.segment.mailbox(rank)
	peer.writers.Add(1)
	defer peer.writers.Add(-1)
	if peer.state.Load() != present {
		return ErrGone
	}
	if !p.Shared() {
		return crossCopy(unix.SYS_PROCESS_VM_WRITEV, peer, src, p.address+uint64(offset))
	}
	view, err := r.View(p, offset+len(src))
	if err == nil {
		copy(view[offset:], src)
	}
	return err
}

// MarkGone tells peers that this rank is gone, and waits for those that are writing to its buffers.
// It stops waiting after 2 s, in case one of them has died while writing.
func (s *Segment) MarkGone() {
	if s.own.state.Swap(gone) == gone {
		return
	}
	for deadline := time.Now().Add(2 * time.Second); s.own.writers.Load() != 0 && time.Now().Before(deadline); {
		time.Sleep(100 * time.Microsecond)
	}
}

// crossCopy copies between local and an address in a peer's memory. call is process_vm_readv or process_vm_writev.
func crossCopy(call uintptr, peer *mailbox, local []byte, address uint64) error {
	for len(local) > 0 {
		n := min(len(local), maxCopy)
		here := unix.Iovec{Base: &local[0], Len: uint64(n)}
		there := unix.RemoteIovec{Base: uintptr(address), Len: n}
		done, _, errno := unix.RawSyscall6(call, uintptr(peer.pid), uintptr(unsafe.Pointer(&here)), 1, uintptr(unsafe.Pointer(&there)), 1, 0)
		if errno != 0 {
			return fmt.Errorf("copying through its memory: %w", errno)
		}
		if peer.state.Load() != present {
			return ErrGone
		}
		local, address = local[done:], address+uint64(done)
	}
	return nil
}
