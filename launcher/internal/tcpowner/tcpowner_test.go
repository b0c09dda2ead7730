package tcpowner

import (
	"net"
	"net/netip"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// connect returns a socket that is connected to a listener, and the addresses of both ends as the listener sees them.
// PyTorch reaches an IPv4 address through an IPv6 socket, which package net cannot be made to do.
func connect(t *testing.T, address netip.Addr) (socket int, theirs, ours *net.TCPAddr) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: address.AsSlice()})
	if err != nil {
		testenv.Missing(t, "the address %v: %v", address, err)
	}
	defer listener.Close()
	ours = listener.Addr().(*net.TCPAddr)
	family, target := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Port: ours.Port, Addr: address.As16()})
	if address.Is4() {
		family, target = unix.AF_INET, &unix.SockaddrInet4{Port: ours.Port, Addr: address.As4()}
	}
	socket, err = unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		testenv.Missing(t, "sockets for %v: %v", address, err)
	}
	if err := unix.Connect(socket, target); err != nil && err != unix.EINPROGRESS {
		t.Fatal(err)
	}
	accepted, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = accepted.Close() })
	return socket, accepted.RemoteAddr().(*net.TCPAddr), ours
}

func TestOwnConnectionIsKnownUntilItCloses(t *testing.T) {
	for _, address := range []string{"127.0.0.1", "::ffff:127.0.0.1", "::1"} {
		t.Run(address, func(t *testing.T) {
			socket, theirs, ours := connect(t, netip.MustParseAddr(address))
			wantOwner := func(want int) {
				if got, err := Find(theirs, ours); got != want || err != nil {
					t.Errorf("Find = %v, %v; want %v", got, err, want)
				}
				if got, err := findInTable(theirs, ours); got != want || err != nil {
					t.Errorf("findInTable = %v, %v; want %v", got, err, want)
				}
			}
			wantOwner(os.Geteuid())
			_ = unix.Close(socket)
			wantOwner(Nobody)
		})
	}
}
