package tcp

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/transport"
)

func count(set *streamSet) (streams int) {
	set.each(func(*stream) { streams++ })
	return streams
}

// striped returns the two ends of a connection whose first has three streams.
func striped(t *testing.T) (a, b *conn) {
	t.Setenv(streamsVariable, "3")
	contacts := map[int]string{}
	a, b = listen(t, 0, "s", contacts).conn(1), listen(t, 1, "s", contacts).conn(0)
	for deadline := time.Now().Add(time.Minute); count(&a.out.streams) < 3; {
		if err := carry(a, b, payload); err != nil || time.Now().After(deadline) {
			t.Fatalf("there are %d streams: %v", count(&a.out.streams), err)
		}
	}
	a.out.measured = time.Time{}
	return a, b
}

func TestPayloadsCrossTheStreamsWhole(t *testing.T) {
	a, b := striped(t)
	source := rand.NewChaCha8([32]byte{})
	data, random := make([]byte, 6<<20), rand.New(source)
	_, _ = source.Read(data)
	sizes := []int{minStriped, 0, minStriped - 1, minStriped + 1, maxChunk, 8, maxChunk + 1, len(data)}
	for range 30 {
		sizes = append(sizes, random.IntN(600<<10))
	}
	for _, size := range sizes {
		if err := errors.Join(carry(a, b, data[:size]), carry(b, a, data[len(data)-size:])); err != nil {
			t.Fatalf("%d bytes: %v", size, err)
		}
	}
	a.out.streams.each(func(s *stream) {
		if info, err := unix.GetsockoptTCPInfo(s.fd, unix.IPPROTO_TCP, unix.TCP_INFO); err != nil || info.Bytes_acked < trialBytes+minChunk {
			t.Errorf("stream %d has carried no chunk (%v)", s.number, err)
		}
	})
}

func TestOnlyTheAwaitedStreamWakesASleeper(t *testing.T) {
	a, b := striped(t)
	frame := transport.Frame{Header: transport.Header{Length: 64 << 20}, Payload: make([]byte, 64<<20)}
	var header transport.Header
	for begun := false; !begun; begun, _ = b.Next(&header) {
		a.Send(&frame)
	}
	into := make([]byte, header.Length)
	for read := 0; read < frame.Sent-headerBytes; {
		n, err := b.Read(into[read:])
		read += n
		if err != nil {
			t.Fatal(err)
		}
	}
	_, _ = b.Read(into[:1]) // at most the byte that leads a chunk
	watched := []unix.PollFd{{Fd: int32(b.network.Watch()), Events: unix.POLLIN}}
	if ready, _ := unix.Poll(watched, 0); ready > 0 {
		t.Fatal("a receiver that has read everything cannot sleep")
	}
	for deadline := time.Now().Add(time.Minute); watched[0].Revents == 0; _, _ = unix.Poll(watched, 10) {
		a.Send(&frame)
		if time.Now().After(deadline) {
			t.Fatal("a chunk arrived unnoticed")
		}
	}
}

func TestResetStreamIsNamed(t *testing.T) {
	a, b := striped(t)
	frame := transport.Frame{Header: transport.Header{Length: 64 << 20}, Payload: make([]byte, 64<<20)}
	a.Send(&frame)
	b.in.streams.each(func(s *stream) {
		_ = unix.SetsockoptLinger(s.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
		b.closeStream(s)
	})
	var err error
	for deadline := time.Now().Add(time.Minute); err == nil && time.Now().Before(deadline); _, err = a.Next(new(transport.Header)) {
		a.Send(&frame)
	}
	if !strings.Contains(fmt.Sprint(err), "on the link from 127.0.0.1 to 127.0.0.1: connection reset") || errors.Is(err, transport.ErrHungUp) {
		t.Errorf("got %v", err)
	}
	if !strings.Contains(fmt.Sprint(err), "leave it out with --iface") {
		t.Errorf("no remedy in %v", err)
	}
}

func TestStreamNeedsTheSecret(t *testing.T) {
	contacts := map[int]string{}
	other, b := listen(t, 0, "another", contacts), listen(t, 1, "s", contacts)
	socket, err := net.Dial("tcp", b.contact.at(b.local[0]))
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	if err := other.dialHandshake(socket, 1, 1); !errors.Is(err, errNotOurRank) {
		t.Fatalf("the handshake gave %v", err)
	}
	_, _ = socket.Write(payload[:32]) // in place of a proof
	if n, _ := socket.Read(make([]byte, 1)); n > 0 || count(&b.conn(0).in.streams) > 0 {
		t.Error("a rank of another job has opened a stream")
	}
}

func TestPlanStreams(t *testing.T) {
	for name, test := range map[string]struct{ speeds, want string }{
		"one link":            {",10000", ""},
		"a fast link":         {",100000", "0 0 0 0"},
		"two links":           {",50000 ,25000", "0 1 0"},
		"unknown speeds":      {",0 ,0", "0 1"},
		"a management port":   {",25000 ,1000", ""},
		"fast and management": {",25000 ,25000 ,1000", "0 1"},
	} {
		host := func(number int) contact {
			var parts []string
			for i, speed := range strings.Fields(test.speeds) {
				parts = append(parts, fmt.Sprintf("4000,10.0.%d.%d/24,%[1]d%[3]s", i, number, speed))
			}
			c, err := parseContact(strings.Join(parts, " "))
			if err != nil {
				t.Fatal(err)
			}
			return c
		}
		var names []string
		for _, link := range (&Network{local: host(1).addresses}).planStreams(host(2)) {
			names = append(names, link.From.Interface)
		}
		if got := strings.Join(names, " "); got != test.want {
			t.Errorf("%s: the streams are on %q, want %q", name, got, test.want)
		}
	}
}

func TestBadStreamCountIsRefused(t *testing.T) {
	for _, text := range []string{"0", "many", "33"} {
		t.Setenv(streamsVariable, text)
		if _, err := Open(transport.Config{}); !strings.Contains(fmt.Sprint(err), streamsVariable) {
			t.Errorf("%q gave %v", text, err)
		}
	}
}
