package pmix

import (
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/dl"
	"github.com/gorun-hpc/gorun/launcher/internal/tcpowner"
)

// screenClients keeps other users out of a libpmix that has not started yet. The library listens on a loopback port that every
// user of the host can reach, believes the user id that a client claims, and has no setting or callback that checks it.
func screenClients(libpmix dl.Library) error {
	if err := libpmix.Redirect("accept", acceptOwnUser); err != nil {
		return fmt.Errorf("cannot keep other users out of the PMIx server: %w; use an Open MPI with another version of libpmix", err)
	}
	return nil
}

// acceptOwnUser takes the place of accept(2) in libpmix.
//
// A Go callback cannot set errno, and the library stops listening after an error that it does not know. So where there
// is no connection to give it, it gets one whose client has already left.
func acceptOwnUser(listener int32, address, addressLength uintptr) int32 {
	accepted, _, errno := unix.Syscall6(unix.SYS_ACCEPT4, uintptr(listener), address, addressLength, unix.SOCK_CLOEXEC, 0, 0)
	if errno != 0 {
		return abandonedSocket()
	}
	if !isFromOwnUser(int(accepted)) {
		_ = unix.Close(int(accepted))
		return abandonedSocket()
	}
	return int32(accepted)
}

func isFromOwnUser(socket int) bool {
	local, _ := unix.Getsockname(socket)
	remote, _ := unix.Getpeername(socket)
	ours, isLocalIPv4 := local.(*unix.SockaddrInet4)
	theirs, isRemoteIPv4 := remote.(*unix.SockaddrInet4)
	if !isLocalIPv4 || !isRemoteIPv4 {
		return false
	}
	user, _ := tcpowner.Find(&net.TCPAddr{IP: theirs.Addr[:], Port: theirs.Port}, &net.TCPAddr{IP: ours.Addr[:], Port: ours.Port})
	return user == os.Geteuid()
}

// abandonedSocket returns a socket whose other end is closed, or -1 if the process has run out of descriptors.
func abandonedSocket() int32 {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1
	}
	_ = unix.Close(pair[1])
	return int32(pair[0])
}
