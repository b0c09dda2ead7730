package shm

import (
	"encoding/binary"
	"encoding/hex"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A sleeping rank is woken by an empty datagram. Unlike a futex, a socket can be awaited together with
// TCP connections, and through Go's poller, which frees the CPU for the program's other goroutines.

// doorbellAddress returns a name in the abstract namespace, which leaves no file behind.
func doorbellAddress(cookie uint64) (address unix.RawSockaddrUnix, length uintptr) {
	const prefix = "\x00gorun-bell-"
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], cookie)
	address.Family = unix.AF_UNIX
	path := (*[len(address.Path)]byte)(unsafe.Pointer(&address.Path))
	n := copy(path[:], prefix)
	n += hex.Encode(path[n:], raw[:])
	return address, unsafe.Offsetof(address.Path) + uintptr(n)
}

func (s *Segment) openDoorbell() (err error) {
	if s.bell, err = unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0); err != nil {
		return err
	}
	// Datagrams count against their sender until they are read, and one rank may wake all the others.
	_ = unix.SetsockoptInt(s.bell, unix.SOL_SOCKET, unix.SO_SNDBUF, max(s.size, 256)<<10)
	address, length := doorbellAddress(*s.cookie)
	if _, _, errno := unix.RawSyscall(unix.SYS_BIND, uintptr(s.bell), uintptr(unsafe.Pointer(&address)), length); errno != 0 {
		return errno
	}
	return nil
}

// Doorbell returns a descriptor that becomes readable when a peer wakes this rank.
func (s *Segment) Doorbell() int { return s.bell }

// DrainDoorbell reads one wake-up from the doorbell.
func (s *Segment) DrainDoorbell() {
	_, _, _ = unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(s.bell), 0, 0, 0, 0, 0)
}

// SetAsleep says whether the next peer to do something for this rank should ring its doorbell.
// The rank must then check its condition once more before it sleeps, and should not sleep without a time limit.
func (s *Segment) SetAsleep(asleep bool) {
	var word uint32
	if asleep {
		word = 1
	}
	s.own.asleep.Store(word)
}

func (s *Segment) wake(peer *mailbox) {
	if peer.asleep.Load() != 0 {
		s.ringDoorbell(peer)
	}
}

func (s *Segment) ringDoorbell(peer *mailbox) {
	if peer.asleep.Swap(0) != 0 {
		address, length := doorbellAddress(peer.cookie)
		// If the datagram is lost, the sleeper still wakes at its next alarm.
		_, _, _ = unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s.bell), 0, 0, 0, uintptr(unsafe.Pointer(&address)), length)
	}
}
