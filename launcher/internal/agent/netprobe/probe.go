// Package netprobe tests the network between agents: whether one can reach another (Probe), and how fast
// (MeasureBandwidth). The other agent must have opened a Listener. A Reservation keeps a port free for a rank.
package netprobe

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"

	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A Listener answers other agents' probes. The zero value is closed.
type Listener struct{ listener net.Listener }

// Open listens as a rank would, and sends every caller a token that shows which agent it has reached.
func (p *Listener) Open(within hostnet.PortRange) wire.ProbePort {
	listener, err := within.Listen("")
	if err != nil {
		return wire.ProbePort{Problem: "cannot listen on a TCP port: " + err.Error()}
	}
	p.listener = listener
	token, key := rand.Text(), rand.Text()
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.WriteString(conn, token)
				discardData(conn, key)
			}()
		}
	}()
	return wire.ProbePort{Number: hostnet.PortOf(listener), Token: token, BandwidthKey: key}
}

// Close stops listening.
func (p *Listener) Close() {
	if p.listener != nil {
		_ = p.listener.Close()
		p.listener = nil
	}
}

// Probe connects to each target, and reports why none of its addresses leads to it, or "".
func Probe(p wire.Probe) wire.ProbeResults {
	results := make([]string, len(p.Targets))
	var probes sync.WaitGroup
	for i, target := range p.Targets {
		probes.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), p.Timeout)
			defer cancel()
			if err := reach(ctx, target); err != nil {
				results[i] = err.Error()
			}
		})
	}
	probes.Wait()
	return wire.ProbeResults{Problems: results}
}

// reach tries all addresses at once. If none works it returns the error of the best one.
func reach(ctx context.Context, target wire.Target) error {
	if len(target.Addresses) == 0 {
		return errors.New("it has no network address")
	}
	errs := make([]error, len(target.Addresses))
	finished := make(chan int, len(errs))
	for i, address := range target.Addresses {
		go func() {
			conn, err := dialAgent(ctx, new(net.Dialer), address, target.Token)
			errs[i] = err
			if err == nil {
				_ = conn.Close()
			}
			finished <- i
		}()
	}
	for range errs {
		if errs[<-finished] == nil {
			return nil
		}
	}
	return errs[0]
}

// dialAgent connects to an address, and checks that the agent with this token answers there.
func dialAgent(ctx context.Context, dialer *net.Dialer, address netip.AddrPort, token string) (net.Conn, error) {
	conn, err := dialer.DialContext(ctx, "tcp", address.String())
	if err != nil {
		return nil, fmt.Errorf("%v: %w", address.Addr(), errors.Unwrap(err))
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	answer := make([]byte, len(token))
	if _, err := io.ReadFull(conn, answer); err != nil || string(answer) != token {
		_ = conn.Close()
		return nil, fmt.Errorf("%v: something else answered", address.Addr())
	}
	return conn, nil
}
