package tcp

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/transport"
)

// listen starts one rank of a job of two, whose contacts are in the map.
func listen(t *testing.T, rank int, secret string, contacts map[int]string) *Network {
	n, err := Open(transport.Config{
		Rank: rank, Size: 2, Secret: []byte(secret), Interfaces: []string{"127.0.0.1/32"}, Changed: func() {},
		Lookup: func(_ context.Context, rank int) (string, error) { return contacts[rank], nil },
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(n.Close)
	contacts[rank] = n.Contact()
	return n.(*Network)
}

// carry sends a payload from one end to the other, and returns the first error of either.
func carry(from, to transport.Conn, payload []byte) error {
	frame := transport.Frame{Header: transport.Header{Length: uint64(len(payload)), Tag: 7}, Payload: payload}
	var header transport.Header
	var sent, begun bool
	got, read := make([]byte, len(payload)), 0
	for deadline := time.Now().Add(time.Minute); !begun || read < len(got); time.Sleep(100 * time.Microsecond) {
		if !sent {
			_, sent = from.Send(&frame)
		}
		_, err := from.Next(new(transport.Header))
		var n int
		switch {
		case err != nil:
		case time.Now().After(deadline):
			err = context.DeadlineExceeded
		case !begun:
			begun, err = to.Next(&header)
		default:
			n, err = to.Read(got[read:])
		}
		read += n
		if err != nil {
			return err
		}
	}
	if header != frame.Header || !bytes.Equal(got, payload) {
		return fmt.Errorf("%+v arrived as %+v, or with another payload", frame.Header, header)
	}
	return nil
}

var payload = bytes.Repeat([]byte("0123456789"), 10_000)

func TestBothMayDialAtOnce(t *testing.T) {
	for range 20 {
		contacts := map[int]string{}
		a, b := listen(t, 0, "s", contacts).Connect(1), listen(t, 1, "s", contacts).Connect(0)
		b.Send(new(transport.Frame))
		if err := carry(a, b, payload); err != nil {
			t.Fatal(err)
		}
		if err := carry(b, a, nil); err != nil {
			t.Fatal(err)
		}
	}
}

func TestBusyConnectionStillWakesASleeper(t *testing.T) {
	contacts := map[int]string{}
	from, receiver := listen(t, 0, "s", contacts).Connect(1), listen(t, 1, "s", contacts)
	to := receiver.Connect(0)
	for range 2 * busyAfter {
		if err := carry(from, to, nil); err != nil {
			t.Fatal(err)
		}
	}
	receiver.Poll(nil)
	if len(receiver.busy) != 1 || !to.Ready() {
		t.Fatal("a busy connection is not simply tried")
	}
	watched := []unix.PollFd{{Fd: int32(receiver.Watch()), Events: unix.POLLIN}}
	from.Send(new(transport.Frame))
	for deadline := time.Now().Add(time.Minute); watched[0].Revents == 0; _, _ = unix.Poll(watched, 100) {
		if time.Now().After(deadline) {
			t.Fatal("a frame arrived unnoticed")
		}
	}
}

func TestWrongAddressesAreSkipped(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	contacts := map[int]string{}
	a, b, otherJob := listen(t, 0, "s", contacts), listen(t, 1, "s", contacts), listen(t, 1, "another", map[int]string{})
	contacts[1] = fmt.Sprintf("%d,127.0.0.1/8,silent %s %s %s", silent.Addr().(*net.TCPAddr).Port,
		strings.Replace(otherJob.Contact(), "lo", "job", 1), strings.Replace(a.Contact(), "lo", "self", 1), b.Contact())
	if err := carry(a.Connect(1), b.Connect(0), payload); err != nil {
		t.Fatal(err)
	}
}

func TestAnotherSecretIsRefused(t *testing.T) {
	contacts := map[int]string{}
	a, b := listen(t, 0, "s", contacts), listen(t, 1, "another", contacts)
	err := carry(a.Connect(1), b.Connect(0), payload)
	for _, want := range []string{"127.0.0.1", "not that rank of this job", "--iface"} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%v does not say %q", err, want)
		}
	}
}

func TestStrayConnectionsHarmNothing(t *testing.T) {
	contacts := map[int]string{}
	a, b := listen(t, 0, "s", contacts), listen(t, 1, "s", contacts)
	visit := func(first []byte) net.Conn {
		socket, err := net.Dial("tcp", b.contact.at(b.local[0]))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = socket.Close() })
		_ = socket.SetDeadline(time.Now().Add(time.Minute))
		_, _ = socket.Write(first)
		return socket
	}
	greets := func(from uint32) []byte {
		return append(binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32([]byte(magic), from), 1), payload[:500]...)
	}
	for _, first := range [][]byte{bytes.Repeat([]byte("GET / HTTP/1.1\r\n"), 9), bytes.Repeat([]byte{0xff}, 999), greets(0), greets(1), greets(1 << 31)} {
		if reply, _ := io.ReadAll(visit(first)); len(reply) > nonceBytes+32 {
			t.Errorf("%.20q got %d bytes", first, len(reply))
		}
	}
	for range 2 * maxUnauthenticated {
		visit(nil)
	}
	if err := carry(a.Connect(1), b.Connect(0), payload); err != nil {
		t.Fatal(err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.unauthenticated) > maxUnauthenticated+3 || len(b.conns) != 1 {
		t.Errorf("the rank holds %d unproven sockets and %d connections", len(b.unauthenticated), len(b.conns))
	}
}

func FuzzContact(f *testing.F) {
	f.Add("4000,10.0.0.1/24,eth0 4001,fd00::1/64,ib0")
	f.Fuzz(func(t *testing.T, contact string) {
		if parsed, err := parseContact(contact); err == nil {
			if again, err := parseContact(parsed.format()); err != nil || len(again.addresses) != len(parsed.addresses) {
				t.Errorf("%q does not survive being written and read: %v", contact, err)
			}
		}
	})
}
