package netprobe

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
	// The transfer is timed only after warmUp, which covers TCP's slow start and a shaper's burst.
	warmUp, measuredTime = 150 * time.Millisecond, 400 * time.Millisecond
	connectTimeout       = 2 * time.Second
	// One CPU does not fill a fast link, so it gets a connection for each megabitsPerFlow.
	megabitsPerFlow, minFlows, maxFlows = 12_500, 2, 32
	bufferSize                          = 256 << 10
)

// discardData discards what a caller sends, if it begins with key.
func discardData(conn net.Conn, key string) {
	_ = conn.SetDeadline(time.Now().Add(2 * connectTimeout))
	offered := make([]byte, len(key))
	if _, err := io.ReadFull(conn, offered); err != nil || subtle.ConstantTimeCompare(offered, []byte(key)) != 1 {
		return
	}
	buffer := make([]byte, bufferSize)
	for err := error(nil); err == nil; {
		_, err = conn.Read(buffer)
	}
}

// MeasureBandwidth sends to another agent as fast as it can. It counts the bytes that the other host has acknowledged,
// since a socket accepts much more than it has delivered.
func MeasureBandwidth(f wire.MeasureBandwidth) wire.Bandwidth {
	ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
	defer cancel()
	var writers sync.WaitGroup
	defer writers.Wait()
	var flows []*net.TCPConn
	for range min(max(f.Link.Megabits()/megabitsPerFlow, minFlows), maxFlows) {
		conn, err := dialAgent(ctx, f.Link.Dialer(), netip.AddrPortFrom(f.Link.To.Prefix.Addr(), f.Port), f.Token)
		if err != nil {
			return wire.Bandwidth{Problem: err.Error()}
		}
		defer conn.Close()
		flows = append(flows, conn.(*net.TCPConn))
	}
	zeros := make([]byte, bufferSize)
	for _, flow := range flows {
		_ = flow.SetLinger(0) // unsent data would otherwise spoil the next measurement
		writers.Go(func() {
			_, err := io.WriteString(flow, f.Key)
			for err == nil {
				_, err = flow.Write(zeros)
			}
		})
	}
	time.Sleep(warmUp)
	began, before := time.Now(), acknowledged(flows)
	time.Sleep(measuredTime)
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
