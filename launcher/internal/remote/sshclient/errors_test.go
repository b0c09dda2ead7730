package sshclient

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/crypto/ssh"
)

// The kind decides whether a host is tried again, and the text must be the same for all hosts with one cause.
func TestFailuresGetAKindAndLoseTheirAddress(t *testing.T) {
	const address = "127.0.0.9"
	dialError := func(err error) error {
		return &net.OpError{Op: "dial", Net: "tcp", Addr: &net.TCPAddr{IP: net.ParseIP(address)}, Err: err}
	}
	for _, test := range []struct {
		err  error
		kind Kind
		text string
	}{
		{dialError(syscall.ECONNREFUSED), Down, "connection refused"},
		{dialError(context.DeadlineExceeded), Down, "no answer"},
		{dialError(syscall.ECONNRESET), Busy, "closed the connection"},
		{fmt.Errorf("handshake with %s: %w", address, io.EOF), Busy, "closed the connection"},
		{dialError(syscall.EMFILE), Final, "ulimit -Hn"},
		{&net.DNSError{Name: address, IsNotFound: true}, Final, "check its spelling"},
		{&net.DNSError{Name: address, IsTimeout: true}, NoResolver, "no name server answers"},
		{&ssh.AlgorithmNegotiationError{What: "key exchange"}, Unsupported, "no key exchange in common"},
		{&ssh.OpenChannelError{Reason: ssh.ConnectionFailed, Message: "No route"}, Down, "No route"},
		{&ssh.OpenChannelError{Reason: ssh.Prohibited}, Final, "AllowTcpForwarding"},
		{fmt.Errorf("handshake with %s: %w", address, ErrUnknownKey), Final, "unknown host key"},
	} {
		got := explain(test.err)
		if KindOf(got) != test.kind || !strings.Contains(got.Error(), test.text) || strings.Contains(got.Error(), address) {
			t.Errorf("%v became %q of kind %d; want %q, kind %d and no address", test.err, got, KindOf(got), test.text, test.kind)
		}
	}
}
