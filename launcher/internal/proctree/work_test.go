package proctree

import (
	"errors"
	"net"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func TestBytesMovedCountsWhatSendHasSent(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	sender, _ := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	defer unix.Close(sender)
	if err := unix.Connect(sender, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: listener.Addr().(*net.TCPAddr).Port}); err != nil {
		t.Fatal(err)
	}
	receiver, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer receiver.Close()
	self := Process{PID: os.Getpid()}
	before, err := self.BytesMoved()
	if err != nil {
		testenv.Missing(t, "pidfd_getfd")
	}
	const size = 20_000
	if err := unix.Send(sender, make([]byte, size), 0); err != nil {
		t.Fatal(err)
	}
	_, _ = receiver.Read(make([]byte, 1)) // waits until it has arrived
	if after, err := self.BytesMoved(); err != nil || after < before+size/2 {
		t.Errorf("the count went from %d to %d (%v)", before, after, err)
	}
}

func TestBytesMovedRefusesToCountAStalledConnection(t *testing.T) {
	self, _ := Read(os.Getpid())
	if _, err := self.BytesMoved(); err != nil {
		testenv.Missing(t, "pidfd_getfd")
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	sender, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer sender.Close()
	receiver, err := listener.AcceptTCP()
	if err != nil {
		t.Fatal(err)
	}
	defer receiver.Close()
	raw, _ := receiver.SyscallConn()
	// The receiver drops all packets, as their time to live is less than this. A socket filter may need root.
	_ = raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_MINTTL, 255) })
	if err != nil {
		t.Fatal(err)
	}
	_, _ = sender.Write([]byte("lost"))
	for deadline := time.Now().Add(time.Minute); !errors.Is(err, errStalled); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the connection counts as idle (error %v)", err)
		}
		_, err = self.BytesMoved()
	}
}
