package shm

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/transport"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// host returns the segments of some ranks, which the test drives in turn.
func host(t *testing.T, ranks int) []*Segment {
	file := must(NewFile())
	defer file.Close()
	segments := make([]*Segment, ranks)
	for rank := range segments {
		segments[rank] = must(Open(os.NewFile(uintptr(must(unix.Dup(int(file.Fd())))), "memory"), rank, ranks, true))
		t.Cleanup(segments[rank].Close)
	}
	return segments
}

func fileSize(s *Segment) int64 { return must(s.file.Stat()).Size() }

func noise(random *rand.Rand, size int) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(random.Uint32())
	}
	return data
}

// Frames of every kind of piece go both ways, while each end gets ahead of the other at random.
func TestRingCarriesFramesInOrder(t *testing.T) {
	random, s := rand.New(rand.NewPCG(1, 1)), host(t, 2)
	type way struct {
		from, to *Conn
		frames   []transport.Frame
		sent     int
		begun    bool
		got      []byte
	}
	a, b := must(s[0].Connect(1)), must(s[1].Connect(0))
	ways := []*way{{from: a, to: b}, {from: b, to: a}}
	for _, w := range ways {
		for i := range 400 {
			size := []int{0, inlineBytes, inlineBytes + 1, minBulkPiece + 1, random.IntN(300), random.IntN(9000), random.IntN(1 << random.IntN(20))}[random.IntN(7)]
			w.frames = append(w.frames, transport.Frame{Header: transport.Header{Length: uint64(size), Tag: int32(i)}, Payload: noise(random, size)})
		}
	}
	for len(ways[0].frames)+len(ways[1].frames) > 0 {
		switch w := ways[random.IntN(2)]; {
		case w.sent < len(w.frames) && random.IntN(4) > 0:
			if _, done := w.from.Send(&w.frames[w.sent]); done {
				w.sent++
			}
		case len(w.frames) == 0:
		case !w.begun:
			var h transport.Header
			if w.begun = must(w.to.Next(&h)); w.begun && h != w.frames[0].Header {
				t.Fatalf("got %+v, want %+v", h, w.frames[0].Header)
			}
		case len(w.got) < len(w.frames[0].Payload):
			part := make([]byte, 1+random.IntN(len(w.frames[0].Payload)-len(w.got)))
			w.got = append(w.got, part[:must(w.to.Read(part))]...)
		case !bytes.Equal(w.got, w.frames[0].Payload):
			t.Fatalf("the payload of %+v has changed", w.frames[0].Header)
		default:
			w.frames, w.sent, w.begun, w.got = w.frames[1:], w.sent-1, false, nil
		}
	}
	if senders := s[1].NewSenders(nil); !slices.Equal(senders, []int{0}) || a.Ready() || b.Ready() {
		t.Errorf("the senders are %v, or a ring has more to read", senders)
	}
}

func TestTakeDeclinesAnyOtherFrame(t *testing.T) {
	s := host(t, 2)
	from, to, buf := must(s[0].Connect(1)), must(s[1].Connect(0)), make([]byte, 3)
	from.announce()
	if to.TryRecv(1, 2, 3, buf, 0) >= 0 || !from.TrySend(1, 2, 3, 4, []byte("abc")) {
		t.Fatal("an empty ring gives a frame, or takes none")
	}
	if max(to.TryRecv(9, 2, 3, buf, 0), to.TryRecv(1, 9, 3, buf, 0), to.TryRecv(1, 2, 9, buf, 0), to.TryRecv(1, 2, 3, buf[:2], 0)) >= 0 {
		t.Error("a frame is taken by another context, tag or label, or into too little room")
	}
	if to.TryRecv(1, 2, 3, buf, 0) != 3 || string(buf) != "abc" {
		t.Errorf("got %q", buf)
	}
}

func TestTrySendFillsTheBulkAreaAndNoMore(t *testing.T) {
	s := host(t, 2)
	from, to := must(s[0].Connect(1)), must(s[1].Connect(0))
	from.announce()
	payload := func(number int) []byte { return bytes.Repeat([]byte{byte(number)}, minBulkPiece) }
	buf := make([]byte, minBulkPiece)
	for range 3 {
		sent := 0
		for from.TrySend(1, 2, 3, 4, payload(sent)) {
			sent++
		}
		if sent < len(from.out.bulk)/minBulkPiece/2 {
			t.Fatalf("the ring took only %d frames", sent)
		}
		for number := range sent {
			if to.TryRecv(1, 2, 3, buf, 0) != len(buf) || !bytes.Equal(buf, payload(number)) {
				t.Fatalf("frame %d of %d did not arrive as it was sent", number, sent)
			}
		}
	}
}

func TestWindowIsReusedOnlyOnceAllHaveClosed(t *testing.T) {
	s, members := host(t, 2), []int{0, 1}
	seen := map[int64]bool{}
	var lagging *Window
	for round := range 40 {
		offset := s[0].ReserveWindow()
		seen[offset] = true
		if lagging != nil {
			if lagging.offset == offset {
				t.Fatal("a window is handed out while a member has it open")
			}
			lagging.Close()
		}
		a, b := must(s[0].OpenWindow(offset, 0, members, 0)), must(s[1].OpenWindow(offset, 0, members, 1))
		label := Label{Sequence: uint64(round)}
		a.Out(1)[0] = byte(round)
		a.Post(label)
		if _, posted := a.Posted(1); posted || a.Await(label, 0, 0) != 1 {
			t.Fatal("a new window shows a step of the last one")
		}
		b.Post(label)
		if b.Await(label, 0, 0) != 2 || b.In(0, 1)[0] != byte(round) {
			t.Fatal("the members do not meet")
		}
		a.Close()
		lagging = b
	}
	lagging.Close()
	if len(seen) != 2 {
		t.Errorf("two windows at a time took %d offsets", len(seen))
	}
}

func TestFreedSpaceIsReusedAndUnmapped(t *testing.T) {
	s := host(t, 2)
	remote, before := s[1].NewRemote(), s[0].reserve(0)
	defer remote.Close()
	for round := range 400 {
		buf := must(s[0].Alloc(8<<20 + round*50_000))
		if buf[0]|buf[len(buf)-1] != 0 {
			t.Fatal("reused memory is not zeroed")
		}
		buf[0], buf[len(buf)-1] = 1, 2
		remote.Trim()
		if view := must(remote.View(new(s[0].Locate(buf)), len(buf))); view[0] != 1 || view[len(buf)-1] != 2 {
			t.Fatal("a peer sees other memory")
		}
		mapped := 0
		for _, view := range remote.views {
			mapped += len(view)
		}
		if err := s[0].Free(buf); err != nil || mapped > staleBytes+2*len(buf) {
			t.Fatalf("in round %d a peer has %d bytes mapped; error %v", round, mapped, err)
		}
	}
	if grown := fileSize(s[0]) - before; grown > 12*28<<20 {
		t.Errorf("one buffer of up to 28 MiB at a time took %d MiB of the file", grown>>20)
	}
}

func TestManyAllocationsAreFoundInFewSteps(t *testing.T) {
	s, random := host(t, 1)[0], rand.New(rand.NewPCG(2, 2))
	buffers := make([][]byte, 3000)
	for i := range buffers {
		buffers[i] = must(s.Alloc(1 + random.IntN(1<<random.IntN(18))))
	}
	for b, listed := range s.heap.live {
		if len(listed) > 3 {
			t.Fatalf("block %v lists %d allocations", b, len(listed))
		}
	}
	for _, buf := range buffers {
		start := random.IntN(len(buf))
		if place := s.Locate(buf[start:]); !place.Shared() || place.offset != int64(start) {
			t.Fatalf("byte %d of %d is at %+v", start, len(buf), place)
		}
		if err := s.Free(buf); err != nil || new(s.Locate(buf)).Shared() {
			t.Fatalf("a freed buffer is still found; error %v", err)
		}
	}
}

func TestCopiesStopOnceTheOwnerHasWithdrawn(t *testing.T) {
	s := host(t, 2)
	remote, buf, got := s[1].NewRemote(), must(s[0].Alloc(4)), make([]byte, 2)
	defer remote.Close()
	place := s[0].Locate(buf)
	if err := errors.Join(remote.Push(0, &place, 1, []byte("ab")), remote.Pull(got, 0, &place, 2)); err != nil || string(got) != "b\x00" {
		t.Fatalf("got %q, %v", got, err)
	}
	s[0].MarkGone()
	if !errors.Is(remote.Push(0, &place, 0, []byte("x")), ErrGone) || !errors.Is(remote.Pull(got, 0, &place, 0), ErrGone) || buf[0] != 0 {
		t.Error("a copy goes on after Withdraw")
	}
}
