package agent

import (
	"context"
	"crypto/subtle"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// A flood is timed only after warmUp, which covers TCP's slow start and a shaper's burst.
	warmUp, floodTime = 150 * time.Millisecond, 400 * time.Millisecond
	floodPatience     = 2 * time.Second
	// One CPU does not fill a fast link, so it gets a connection for each megabitsPerFlow.
	megabitsPerFlow, fewestFlows, mostFlows = 12_500, 2, 32
	floodBuffer                             = 256 << 10
)

// absorb discards what a caller sends, if it begins with key.
func absorb(conn net.Conn, key string) {
	_ = conn.SetDeadline(time.Now().Add(2 * floodPatience))
	offered := make([]byte, len(key))
	if _, err := io.ReadFull(conn, offered); err != nil || subtle.ConstantTimeCompare(offered, []byte(key)) != 1 {
		return
	}
	buffer := make([]byte, floodBuffer)
	for err := error(nil); err == nil; {
		_, err = conn.Read(buffer)
	}
}

// flood counts what the other host acknowledges, since a socket takes much more than it has delivered.
func flood(f wire.MeasureBandwidth) wire.Bandwidth {
	ctx, cancel := context.WithTimeout(context.Background(), floodPatience)
	defer cancel()
	var writers sync.WaitGroup
	defer writers.Wait()
	var flows []*net.TCPConn
	for range min(max(f.Link.Megabits()/megabitsPerFlow, fewestFlows), mostFlows) {
		conn, err := call(ctx, f.Link.Dialer(), netip.AddrPortFrom(f.Link.To.Prefix.Addr(), f.Port), f.Token)
		if err != nil {
			return wire.Bandwidth{Problem: err.Error()}
		}
		defer conn.Close()
		flows = append(flows, conn.(*net.TCPConn))
	}
	zeros := make([]byte, floodBuffer)
	for _, flow := range flows {
		_ = flow.SetLinger(0) // or what is left over would spoil the next measurement
		writers.Go(func() {
			for _, err := io.WriteString(flow, f.Key); err == nil; {
				_, err = flow.Write(zeros)
			}
		})
	}
	time.Sleep(warmUp)
	began, before := time.Now(), acknowledged(flows)
	time.Sleep(floodTime)
	return wire.Bandwidth{Speed: float64(acknowledged(flows)-before) / time.Since(began).Seconds()}
}

func acknowledged(flows []*net.TCPConn) (bytes int64) {
	for _, flow := range flows {
		if raw, err := flow.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
					bytes += int64(info.Bytes_acked)
				}
			})
		}
	}
	return bytes
}
