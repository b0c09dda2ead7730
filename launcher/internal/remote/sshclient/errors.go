package sshclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"

	"golang.org/x/crypto/ssh"
)

// A Kind tells a caller what to do about a failure.
type Kind int

const (
	Final       Kind = iota // trying again would not help
	Down                    // nothing answers yet
	Busy                    // the server hung up before the login, as it does past MaxStartups
	NoResolver              // the name server does not answer
	Unsupported             // OpenSSH may succeed
)

type failure struct {
	kind Kind
	text string
}

func (f *failure) Error() string { return f.text }

// Errorf returns an error of the given kind.
func Errorf(kind Kind, format string, args ...any) error {
	return &failure{kind, fmt.Sprintf(format, args...)}
}

// KindOf returns the kind of an error.
func KindOf(err error) Kind {
	if f, ok := errors.AsType[*failure](err); ok {
		return f.kind
	}
	return Final
}

// Failures that read the same whichever client met them.
var (
	ErrUnknownKey = Errorf(Final, "unknown host key; check and accept it by logging in once with ssh, add it to known_hosts "+
		"with ssh-keyscan, or set StrictHostKeyChecking accept-new in ssh_config")
	ErrNoSuchHost = Errorf(Final, "cannot resolve the host name; check its spelling, or give its address "+
		"in the hostfile or as HostName in ssh_config")
	ErrNoResolver   = Errorf(NoResolver, "cannot resolve the host name, and no name server answers; check its spelling, or give its address")
	ErrNoForwarding = Errorf(Final, "the jump host does not forward connections; its sshd needs AllowTcpForwarding")
	ErrHungUp       = Errorf(Busy, "the SSH server closed the connection before the login")
	ErrSilent       = Errorf(Down, "no answer")
)

// ChangedKey is the failure for a host whose key is not the one recorded at a file's line.
func ChangedKey(name, file string, line int) error {
	return Errorf(Final, "host key has changed and differs from %s:%d; someone may be intercepting the connection. "+
		"If the host was reinstalled, remove the old key: ssh-keygen -f %[1]q -R %[3]q", file, line, name)
}

// explain turns a network or protocol error into one that is free of addresses and has a kind.
func explain(err error) error {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		if dns.IsNotFound {
			return ErrNoSuchHost
		}
		return ErrNoResolver
	}
	if mismatch, ok := errors.AsType[*ssh.AlgorithmNegotiationError](err); ok {
		return Errorf(Unsupported, "the server and the built-in client have no %s in common", mismatch.What)
	}
	if refusal, ok := errors.AsType[*ssh.OpenChannelError](err); ok {
		if refusal.Reason == ssh.ConnectionFailed {
			return Errorf(Down, "the jump host reports %q", refusal.Message)
		}
		return ErrNoForwarding
	}
	errno, isErrno := errors.AsType[syscall.Errno](err)
	timeout, isNet := errors.AsType[net.Error](err)
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.ErrClosedPipe),
		errno == syscall.ECONNRESET, errno == syscall.EPIPE:
		return ErrHungUp
	case errno == syscall.EMFILE, errno == syscall.ENFILE:
		return Errorf(Final, "%v; each host takes one, so raise the hard limit (ulimit -Hn)", errno)
	case errors.Is(err, context.Canceled), isNet && timeout.Timeout():
		return ErrSilent
	case isErrno:
		return Errorf(Down, "%v", errno)
	}
	return err
}
