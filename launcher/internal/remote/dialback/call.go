package dialback

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/hostnet"
)

// stagger is the head start that each address has over the next.
const stagger = 100 * time.Millisecond

// Call returns a stream to the launcher that made the invitation, by the first of its addresses that proves to lead there.
func Call(ctx context.Context, invitation string, key Key) (*tls.Conn, error) {
	launcher, targets, err := parseInvitation(invitation)
	if err != nil {
		return nil, err
	}
	config, err := key.config()
	if err != nil {
		return nil, err
	}
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if peerID(state) != launcher {
			return errors.New("another program answers there")
		}
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	won, failed := make(chan *tls.Conn), make(chan error, len(targets))
	for i, target := range targets {
		timer := time.AfterFunc(time.Duration(i)*stagger, func() {
			stream, err := dial(ctx, target, config)
			if err != nil {
				failed <- fmt.Errorf("%v: %w", target, err)
				return
			}
			select {
			case won <- stream:
			case <-ctx.Done():
				_ = stream.NetConn().Close()
				failed <- fmt.Errorf("%v: %w", target, ctx.Err())
			}
		})
		defer timer.Stop()
	}
	var causes []error
	for range targets {
		select {
		case stream := <-won:
			_, _ = stream.Write([]byte{0}) // if this fails, so does the next use
			return stream, nil
		case err := <-failed:
			causes = append(causes, err)
		}
	}
	return nil, errors.Join(causes...)
}

func dial(ctx context.Context, target netip.AddrPort, config *tls.Config) (*tls.Conn, error) {
	// The job's heartbeats decide when a peer is lost.
	dialer := tls.Dialer{NetDialer: &net.Dialer{KeepAlive: -1}, Config: config}
	stream, err := dialer.DialContext(ctx, "tcp", target.String())
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return nil, failure.Err // without the address, which the caller adds
	} else if err != nil {
		return nil, err
	}
	return stream.(*tls.Conn), nil
}

// parseInvitation returns the launcher's ID and its addresses, the likeliest from this host first.
func parseInvitation(text string) (id string, targets []netip.AddrPort, err error) {
	damaged := fmt.Errorf("the invitation %q is damaged", text)
	words := strings.Split(text, ",")
	if len(words) < 3 {
		return "", nil, damaged
	}
	port, err := strconv.ParseUint(words[1], 10, 16)
	if err != nil {
		return "", nil, damaged
	}
	addresses := make([]hostnet.Address, len(words)-2)
	for i, word := range words[2:] {
		if addresses[i].Prefix, err = netip.ParsePrefix(word); err != nil {
			return "", nil, damaged
		}
	}
	local, _ := hostnet.Addresses(nil) // these only order the others
	for _, address := range hostnet.Candidates(local, addresses) {
		targets = append(targets, netip.AddrPortFrom(address.Prefix.Addr(), uint16(port)))
	}
	return words[0], targets, nil
}
