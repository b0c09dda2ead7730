package ucx

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/internal/rig/testrdma"
	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/tcp"
)

// A pair is a job of two ranks on loopback.
type pair struct {
	t        *testing.T
	networks [2]transport.Network
	conns    [2]transport.Conn
}

func newPair(t *testing.T, openers ...transport.Opener) *pair {
	testrdma.Debian(t)
	p := &pair{t: t}
	for rank, open := range openers {
		n, err := open(transport.Config{
			Rank: rank, Size: 2, Secret: []byte("secret"), Interfaces: []string{"127.0.0.1/32"}, Changed: func() {},
			Lookup: func(_ context.Context, rank int) (string, error) { return p.networks[rank].Contact(), nil },
		})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(n.Close)
		p.networks[rank], p.conns[rank] = n, n.Connect(1-rank)
	}
	return p
}

func with(options Options) transport.Opener {
	return func(config transport.Config) (transport.Network, error) { return Open(config, options) }
}

var required = with(Options{})

func (p *pair) until(what string, done func() bool) {
	p.t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Microsecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("%s never happened", what)
		}
		p.networks[0].Poll(nil)
		p.networks[1].Poll(nil)
	}
}

func frameOf(payload []byte) *transport.Frame {
	return &transport.Frame{Header: transport.Header{Length: uint64(len(payload)), Tag: 7}, Payload: payload}
}

// next skips a hello, as the engine does.
func (p *pair) next(rank int, h *transport.Header) (bool, error) {
	found, err := p.conns[rank].Next(h)
	return found && h.Kind != kindHello, err
}

// carry moves a payload from a rank into a buffer of the other's, at once if place is set and otherwise in pieces.
func (p *pair) carry(from int, payload, into []byte, place bool) (err error) {
	p.t.Helper()
	frame, to := frameOf(payload), p.conns[1-from]
	var header transport.Header
	var sent, begun bool
	read := 0
	p.until("delivery", func() bool {
		if !sent {
			_, sent = p.conns[from].Send(frame)
		}
		var n int
		switch _, err = p.next(from, new(transport.Header)); {
		case err != nil:
		case !begun:
			begun, err = p.next(1-from, &header)
		case read == len(into):
		case place:
			n, _, err = to.(transport.Placer).Place(into[read:])
		default:
			n, err = to.Read(into[read:min(read+50_000, len(into))])
		}
		read += n
		return err != nil || sent && begun && read == len(into)
	})
	if err == nil && (header != frame.Header || !bytes.Equal(into, payload)) {
		err = fmt.Errorf("%+v arrived as %+v, or with another payload", frame.Header, header)
	}
	return err
}

func (p *pair) carryBothWays(place bool, sizes ...int) {
	p.t.Helper()
	random := rand.NewChaCha8([32]byte{})
	for _, size := range sizes {
		for from := range 2 {
			payload := make([]byte, size)
			_, _ = random.Read(payload)
			if err := p.carry(from, payload, make([]byte, size), place); err != nil {
				p.t.Fatalf("%d bytes from rank %d: %v", size, from, err)
			}
		}
	}
}

func (p *pair) conn(rank int) *conn { return p.conns[rank].(*conn) }

var sizes = []int{0, 1, 1 << 20, 8000, maxInline, maxInline + 1, 100_000, 5}

func TestFramesArriveWholeThroughUCX(t *testing.T) {
	for _, place := range []bool{false, true} {
		p := newPair(t, required, required)
		p.carryBothWays(place, sizes...)
		for rank := range 2 {
			// Only the frames before the first long one may have gone over TCP.
			if in := p.conn(rank).in; in.received < uint64(len(sizes)-2) || place && cap(in.buffer) > 2*maxInline+2*headerBytes {
				t.Errorf("rank %d got %d frames through UCX, and its own buffer grew to %d", rank, in.received, cap(in.buffer))
			}
		}
	}
}

func TestAPeerWithoutUCXStaysOnTCP(t *testing.T) {
	newPair(t, with(Options{FellBack: func(int, error) { t.Error("UCX was tried") }}), tcp.Open).carryBothWays(false, sizes...)
}

// stranded opens a network whose address has no device that any other could reach.
func stranded(options Options) transport.Opener {
	return func(config transport.Config) (transport.Network, error) {
		n, err := Open(config, options)
		if err == nil {
			w := n.(*Network).worker
			w.address = bytes.ReplaceAll(w.address, []byte{0xcf, 0x19}, []byte{0, 0}) // the checksum of "tcp"
		}
		return n, err
	}
}

func TestAnUnreachablePeer(t *testing.T) {
	t.Run("falls back", func(t *testing.T) {
		var causes []error
		options := Options{FellBack: func(_ int, cause error) { causes = append(causes, cause) }}
		newPair(t, stranded(options), stranded(options)).carryBothWays(true, sizes...)
		if len(causes) != 2 {
			t.Errorf("the causes are %v", causes)
		}
	})
	t.Run("is an error if UCX is required", func(t *testing.T) {
		p := newPair(t, stranded(Options{}), stranded(Options{}))
		if err := p.carry(0, make([]byte, 1<<20), make([]byte, 1<<20), true); err == nil || !strings.Contains(err.Error(), "UCX_NET_DEVICES") {
			t.Errorf("got %v", err)
		}
	})
}

func TestTheEndComesAfterAllThatWasSent(t *testing.T) {
	p := newPair(t, required, required)
	p.carryBothWays(true, 1<<20)
	const count = 50
	for range count {
		frame := frameOf(nil)
		p.until("sending", func() bool { _, done := p.conns[0].Send(frame); return done })
	}
	p.networks[0].Shutdown()
	got := 0
	p.until("the end", func() bool {
		found, err := p.next(1, new(transport.Header))
		if found {
			got++
		}
		if err != nil && (got != count || !errors.Is(err, transport.ErrHungUp)) {
			t.Errorf("%d frames came, and then %v", got, err)
		}
		return err != nil
	})
	p.until("settling", p.networks[0].Settled)
}

func TestAnAbandonedBufferIsLeftAlone(t *testing.T) {
	p := newPair(t, required, required)
	p.carryBothWays(true, 1<<20)
	frame, into := frameOf(bytes.Repeat([]byte{1}, 32<<20)), make([]byte, 32<<20)
	p.until("the header", func() bool {
		p.conns[0].Send(frame)
		found, _ := p.next(1, new(transport.Header))
		return found
	})
	if n, _, err := p.conn(1).Place(into); n != 0 || err != nil {
		t.Fatalf("placed %d bytes at once: %v", n, err)
	}
	p.networks[1].Abandon()
	clear(into)
	p.networks[1].Shutdown()
	for err := error(nil); err == nil; p.networks[1].Settled() {
		p.networks[0].Poll(nil)
		p.conns[0].Send(frame)
		_, err = p.next(0, new(transport.Header))
	}
	if bytes.IndexByte(into, 1) >= 0 {
		t.Error("the transfer went on")
	}
}

func TestKeptMemoryIsRegisteredOnceAndOnlyIfUsed(t *testing.T) {
	p := newPair(t, required, required)
	n, memory := p.networks[0].(*Network), make([]byte, 2<<20)
	used, unused := memory[:1<<20], memory[1<<20:]
	n.Keep(unused)
	n.Keep(used)
	var registrations [2]uintptr
	for i := range registrations {
		if err := p.carry(0, used[i*1000:][:500_000], make([]byte, 500_000), true); err != nil {
			t.Fatal(err)
		}
		registrations[i] = n.worker.regions[0].registration
	}
	if registrations[0] == 0 || registrations[0] != registrations[1] || n.worker.regions[1].tried {
		t.Errorf("registered as %x; the regions are %+v", registrations, n.worker.regions)
	}
	if n.worker.registration(memory[1000:1<<20+1]) != 0 {
		t.Error("a buffer that runs past a region counts as registered")
	}
	n.Release(used)
	if n.worker.registration(used) != 0 {
		t.Error("released memory counts as registered")
	}
}

func TestReleaseWorksAfterClose(t *testing.T) {
	testrdma.Debian(t)
	opened, err := Open(transport.Config{Size: 1, Interfaces: []string{"127.0.0.1/32"}}, Options{})
	if err != nil {
		t.Fatal(err)
	}
	n, memory := opened.(*Network), make([]byte, 1<<20)
	n.Keep(memory)
	if n.worker.registration(memory) == 0 {
		t.Error("the memory was not registered")
	}
	n.Close()
	n.Release(memory)
	if len(n.worker.regions) > 0 {
		t.Errorf("%+v are left", n.worker.regions)
	}
}

func TestChildrenDoNotInheritTheSettings(t *testing.T) {
	newPair(t, required)
	if value, set := os.LookupEnv("UCX_RCACHE_ENABLE"); set {
		t.Errorf("UCX_RCACHE_ENABLE is %q", value)
	}
}

func TestChoiceOfDevices(t *testing.T) {
	live := []hostnet.RDMAPort{{Device: "mlx5_0", Number: "1"}, {Device: "mlx5_1", Number: "1"}, {Device: "mlx5_1", Number: "2"}}
	for _, c := range []struct {
		options            Options
		devices, tls, want string
	}{
		{options: Options{Ports: live, NIC: "mlx5_1"}, want: "map[NET_DEVICES:mlx5_1:1,mlx5_1:2 TLS:ib]"},
		{options: Options{Ports: live, NIC: "eth0"}, want: "map[NET_DEVICES:mlx5_0:1,mlx5_1:1,mlx5_1:2 TLS:ib]"},
		{options: Options{NIC: "mlx5_1"}, want: "map[NET_DEVICES:lo TLS:tcp]"},
		{options: Options{Ports: live, NIC: "mlx5_0"}, tls: "tcp", want: "map[NET_DEVICES:mlx5_0:1,lo]"},
		{options: Options{Ports: live, NIC: "mlx5_0"}, devices: "mlx5_1:1", want: "map[NET_DEVICES:mlx5_1:1 TLS:ib]"},
		{options: Options{Ports: live, NIC: "mlx5_0"}, devices: "mlx5_0:1,mlx5_1:1,lo", want: "map[NET_DEVICES:mlx5_0:1 TLS:ib]"},
		{options: Options{Ports: live, NIC: "mlx5_0"}, devices: "eth1", want: "map[]"},
		{options: Options{Ports: live, NIC: "mlx5_0"}, tls: "all", want: "map[NET_DEVICES:mlx5_0:1]"},
		{options: Options{Ports: live, NIC: "mlx5_0"}, tls: "^ud,tcp", want: "map[NET_DEVICES:mlx5_0:1]"},
		{options: Options{Ports: live}, devices: "mlx5_0:1", tls: "rc,tcp", want: "map[NET_DEVICES:mlx5_0:1]"},
		{options: Options{Ports: live, NIC: "mlx5_0"}, devices: "mlx5_0:1,mlx5_1:1,eth1", tls: "tcp", want: "map[NET_DEVICES:mlx5_0:1,eth1]"},
		{options: Options{Ports: live, NIC: "mlx5_1"}, devices: "^mlx5_0:1,mlx5_1:1", want: "map[TLS:ib]"},
		{options: Options{Ports: live}, devices: "^mlx5_0:1", tls: "tcp", want: "map[]"},
	} {
		t.Setenv("UCX_NET_DEVICES", c.devices)
		t.Setenv("UCX_TLS", c.tls)
		if got, err := chooseDevices(c.options, []string{"lo"}); err != nil || fmt.Sprint(got) != c.want {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
}
