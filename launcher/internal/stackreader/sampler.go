package stackreader

import (
	"encoding/binary"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/stackreader/addrspace"
)

const (
	// sampledStack is how much of a stack a sample copies. The rest is read afterwards, as it seldom changes.
	sampledStack = 32 << 10
	// ringSize has room for one sample, and is a multiple of every page size.
	ringSize = 64 << 10
	// samplePeriod is how much CPU time the thread uses between two attempts at a sample.
	samplePeriod = 50 * time.Microsecond
)

// perfEventOpen is a variable so that tests can stand in for a kernel that forbids it.
var perfEventOpen = unix.PerfEventOpen

// A sampler gets one copy of a running thread's registers and stack, as a profiler does. The kernel makes the copy in
// a timer interrupt while the thread is in user mode. The thread is neither stopped nor signalled, so no system call
// can be interrupted.
type sampler struct {
	fd     int
	shared []byte // a page of metadata, followed by the ring
}

func startSampler(threadID int) (*sampler, error) {
	attributes := unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_TASK_CLOCK, Size: unix.PERF_ATTR_SIZE_VER3,
		Sample: uint64(samplePeriod), Bits: unix.PerfBitDisabled | unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv,
		Sample_type: unix.PERF_SAMPLE_REGS_USER | unix.PERF_SAMPLE_STACK_USER, Sample_regs_user: arch.SampleMask, Sample_stack_user: sampledStack,
	}
	fd, err := perfEventOpen(&attributes, threadID, -1, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	s := &sampler{fd: fd}
	s.shared, err = unix.Mmap(fd, 0, unix.Getpagesize()+ringSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err == nil {
		err = unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_REFRESH, 1) // enables the event for a single sample
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *sampler) close() {
	_ = unix.Munmap(s.shared)
	_ = unix.Close(s.fd)
}

// sample returns the registers, and the stack from the stack pointer up, once the kernel has written them.
// The stack is valid until the sampler is closed.
func (s *sampler) sample() (registers addrspace.Registers, stack []byte, ok bool) {
	const headerSize, abiSize = 8, 8
	order := binary.LittleEndian
	written := atomic.LoadUint64(&(*unix.PerfEventMmapPage)(unsafe.Pointer(&s.shared[0])).Data_head)
	// Nothing is consumed, so the ring never wraps round.
	for records := s.shared[unix.Getpagesize():][:written]; len(records) > 0; records = records[order.Uint16(records[6:]):] {
		if order.Uint32(records) != unix.PERF_RECORD_SAMPLE || order.Uint64(records[headerSize:]) != unix.PERF_SAMPLE_REGS_ABI_64 {
			continue
		}
		values := make([]uint64, arch.SampleSize())
		n, _ := binary.Decode(records[headerSize+abiSize:], order, values)
		// The stack comes between the size of its field and the number of bytes that the kernel could copy.
		field := records[headerSize+abiSize+n:]
		stack = field[8:][:order.Uint64(field[8+order.Uint64(field):])]
		return arch.FromSample(values), stack, true
	}
	return registers, nil, false
}
