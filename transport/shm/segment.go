// Package shm moves bytes between the ranks of one host, through one file in memory that they all map.
//
// The file is sparse, and only the pages that are used take memory. It starts with a mailbox for each rank,
// then has a ring for each ordered pair of ranks, and then the windows of the whole job. The rest is handed out on
// request, for Alloc and for other windows, and each rank reuses what it has freed. Ranks are numbered within the host.
//
// It serves package collective, which programs should use instead.
package shm

import (
	"errors"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// version numbers the layout of the file, and of everything that the library sends through it.
	version = 5
	// cacheLine is the distance that keeps words with different writers apart. It is two 64-byte lines,
	// because CPUs fetch those in pairs.
	cacheLine = 128
)

var pageSize = os.Getpagesize()

// A preamble starts the file.
type preamble struct {
	version  atomic.Uint64
	reserved atomic.Int64 // bytes handed out after the fixed part
	freed    atomic.Int64 // bytes that Free has ever released
	_        [cacheLine - 24]byte
}

// The states of a mailbox.
const (
	absent = iota
	present
	gone
)

// A mailbox is how other ranks find, wake and reach one rank. A bitmap of the ranks that have a ring to it follows.
type mailbox struct {
	state   atomic.Uint32 // written by the owner, after the plain fields
	asleep  atomic.Uint32 // set by the owner, cleared by whoever wakes it
	senders atomic.Uint32 // counts the bits in the bitmap
	pid     uint32
	cookie  uint64 // a random number, which also names the owner's doorbell
	address uint64 // where the owner keeps the cookie in its private memory; see Remote.Reaches
	_       [cacheLine - 32]byte
	writers atomic.Int32 // peers that are writing to the owner's private memory
	_       [cacheLine - 4]byte
}

// A Segment is one rank's view of its host's shared memory. It is safe for concurrent use.
type Segment struct {
	file       *os.File
	rank, size int
	head       []byte // the preamble and the mailboxes
	boxBytes   int
	own        *mailbox
	bell       int
	cookie     *uint64
	singleCopy bool

	heap heap // its lock also keeps Close from unmapping head while Free uses that
	huge hugePagePromoter

	senders uint32   // the count that NewSenders last saw
	known   []uint64 // the bits that it has reported

	mu    sync.Mutex // guards what follows
	rings [][]byte
	pool  windowPool
}

// Open joins rank to the size ranks that share file, which starts empty, and takes over the file.
// singleCopy lets the rank read and write its peers' private memory, where the kernel agrees.
func Open(file *os.File, rank, size int, singleCopy bool) (*Segment, error) {
	s := &Segment{file: file, rank: rank, size: size, bell: -1, singleCopy: singleCopy, cookie: new(rand.Uint64())}
	s.known = make([]uint64, (size+63)/64)
	s.boxBytes = int(unsafe.Sizeof(mailbox{})) + roundUp(8*len(s.known), cacheLine)
	s.heap.live, s.heap.freed = map[block][]*allocation{}, map[int][]int64{}
	s.pool.reserved, s.pool.open = map[int64]bool{}, map[int64]*Window{}
	if err := s.open(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Segment) open() (err error) {
	if s.head, err = s.mapRange(0, roundUp(cacheLine+s.size*s.boxBytes, pageSize)); err != nil {
		return err
	}
	first := &at[preamble](s.head, 0).version
	first.CompareAndSwap(0, version)
	if first.Load() != version {
		return fmt.Errorf("this program uses shared memory layout %d and another rank %d: build them with one version of the library", version, first.Load())
	}
	if err = s.openDoorbell(); err != nil {
		return fmt.Errorf("opening the socket that wakes this rank: %w", err)
	}
	if s.singleCopy && s.size > 1 {
		allowSiblingAccess()
	}
	own := s.mailbox(s.rank)
	if own.state.Load() != absent {
		return errors.New("this rank has joined the job already")
	}
	own.pid, own.cookie, own.address = uint32(os.Getpid()), *s.cookie, uint64(uintptr(unsafe.Pointer(s.cookie)))
	own.state.Store(present)
	s.own = own
	return nil
}

// NewFile returns an empty file in memory, for ranks that no launcher has given one.
func NewFile() (*os.File, error) {
	fd, err := unix.MemfdCreate("gorun", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("creating shared memory: %w", err)
	}
	return os.NewFile(uintptr(fd), "shared memory"), nil
}

// Close unmaps the mailboxes, the rings and the closed windows, which nothing may be using. Memory from Alloc stays valid.
func (s *Segment) Close() {
	if s.own != nil {
		s.MarkGone()
	}
	for _, w := range slices.Concat(s.pool.kept, s.pool.mapped) {
		unmap(w.memory)
	}
	s.heap.mu.Lock()
	for _, memory := range append(s.rings, s.head) {
		unmap(memory)
	}
	s.head = nil
	s.heap.mu.Unlock()
	if s.bell >= 0 {
		_ = unix.Close(s.bell)
	}
	_ = s.file.Close()
}

// Gone reports whether a rank has closed its segment or has failed.
func (s *Segment) Gone(rank int) bool { return s.mailbox(rank).state.Load() == gone }

// NewSenders appends to ranks those that have begun to send to this rank since the last call.
// Only one goroutine at a time may call it.
func (s *Segment) NewSenders(ranks []int) []int {
	count := s.own.senders.Load()
	if count == s.senders {
		return ranks
	}
	s.senders = count
	for i := range s.known {
		fresh := s.senderBits(s.rank, i).Load() &^ s.known[i]
		s.known[i] |= fresh
		for ; fresh != 0; fresh &= fresh - 1 {
			ranks = append(ranks, 64*i+bits.TrailingZeros64(fresh))
		}
	}
	return ranks
}

func (s *Segment) mailbox(rank int) *mailbox { return at[mailbox](s.head, cacheLine+rank*s.boxBytes) }

func (s *Segment) senderBits(rank, word int) *atomic.Uint64 {
	return at[atomic.Uint64](s.head, cacheLine+rank*s.boxBytes+int(unsafe.Sizeof(mailbox{}))+8*word)
}

func (s *Segment) ringOffset(from, to int) int64 {
	return int64(len(s.head)) + int64(to*s.size+from)*int64(ringShapeFor(s.size).bytes())
}

// JobWindow returns the offset that is set aside for windows of all the host's ranks.
func (s *Segment) JobWindow() int64 { return s.ringOffset(0, s.size) }

// reserve hands out a new part of the file, and returns its offset.
func (s *Segment) reserve(bytes int) int64 {
	end := at[preamble](s.head, 0).reserved.Add(int64(bytes))
	return s.JobWindow() + int64(reservationBytes(s.size)) + end - int64(bytes)
}

// mapRange maps part of the file. It grows the file with fallocate, which unlike truncate cannot undo another rank's growth.
func (s *Segment) mapRange(offset int64, bytes int) ([]byte, error) {
	var err error = unix.EINTR
	for errors.Is(err, unix.EINTR) {
		err = unix.Fallocate(int(s.file.Fd()), 0, offset+int64(bytes)-1, 1)
	}
	if err != nil {
		return nil, fmt.Errorf("growing shared memory to %d bytes, most of them unused: %w; check ulimit -f", offset+int64(bytes), err)
	}
	return s.mapExisting(offset, bytes)
}

func (s *Segment) mapExisting(offset int64, bytes int) ([]byte, error) {
	memory, err := unix.Mmap(int(s.file.Fd()), offset, bytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("mapping %d bytes of shared memory: %w; check ulimit -v and vm.max_map_count", bytes, err)
	}
	return memory, nil
}

func unmap(memory []byte) {
	if memory != nil {
		_ = unix.Munmap(memory) // fails only for memory that was never mapped
	}
}

// at returns the T that lies at an offset in memory.
func at[T any](memory []byte, offset int) *T { return (*T)(unsafe.Pointer(&memory[offset])) }

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// perRank divides total among the ranks, and returns a power of two between least and most.
func perRank(total, ranks, least, most int) int {
	return min(max(total>>bits.Len(uint(ranks-1)), least), most)
}
