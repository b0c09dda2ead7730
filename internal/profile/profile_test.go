package profile

import (
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/status"
)

func open(t testing.TB, ranks int) (*Recorder, *os.File) {
	fd, err := unix.MemfdCreate("profile", unix.MFD_CLOEXEC)
	if err != nil {
		t.Fatal(err)
	}
	file := os.NewFile(uintptr(fd), "profile")
	t.Cleanup(func() { _ = file.Close() })
	if err := file.Truncate(int64(RegionBytes(ranks))); err != nil {
		t.Fatal(err)
	}
	r, err := Open(file, 0, ranks)
	if err != nil {
		t.Fatal(err)
	}
	return r, file
}

func TestLongCallIsTotalledAfterItsRecordIsOverwritten(t *testing.T) {
	const ranks = 1 << 15
	began := TakeTimestamp()
	r, file := open(t, ranks)
	listening := r.Begin(CallType{Kind: status.Recv}, 0, 0, NoRank, "")
	for i := range Capacity(ranks) {
		r.End(r.Begin(CallType{Kind: status.Barrier}, 0, i, NoRank, "doubletree"), &Outcome{Awaited: NoRank})
	}
	r.End(listening, &Outcome{Awaited: 5, Received: true, Tag: 99})
	host, kept, err := Read(file, []int{3}, ranks, began, TakeTimestamp())
	if err != nil {
		t.Fatal(err)
	}
	calls, _ := DecodeCalls(kept, host.Ranks[0].KeptCalls)
	for i, c := range calls {
		if int(c.Number) != i || c.Algorithm() != "doubletree" || c.Awaited != NoRank {
			t.Errorf("call %d is %+v", i, c)
		}
	}
	// Calls that overlap count once.
	if listened := host.Totals[CallType{Kind: status.Recv}].Time; len(calls) != Capacity(ranks) || (host.Ranks[0].TimeInCalls-listened).Abs() > 1 || host.Awaited[5] != listened {
		t.Errorf("got %d calls and %+v", len(calls), host)
	}
}

func TestTimesAreThoseOfTheSharedClock(t *testing.T) {
	for _, inTicks := range []bool{false, ticksAreReliable()} {
		began := TakeTimestamp()
		r, file := open(t, 2)
		r.header.inTicks = inTicks
		before := Now()
		span := r.Begin(CallType{Kind: status.Barrier}, 0, 1, NoRank, "")
		time.Sleep(20 * time.Millisecond)
		r.End(span, &Outcome{Awaited: NoRank})
		after := Now()
		_, kept, err := Read(file, []int{0}, 2, began, TakeTimestamp())
		if err != nil {
			t.Fatal(err)
		}
		const slack = time.Millisecond
		if calls, _ := DecodeCalls(kept, 1); calls[0].Start < before-slack || calls[0].End > after+slack || calls[0].End-calls[0].Start < 20*time.Millisecond-slack {
			t.Errorf("in ticks %v: a sleep between %v and %v is recorded as %+v", inTicks, before, after, calls[0])
		}
	}
}

func BenchmarkCall(b *testing.B) {
	r, _ := open(b, 2)
	for b.Loop() {
		r.End(r.Begin(CallType{Kind: status.Allreduce}, 8, 1, NoRank, "window"), &Outcome{Awaited: 1})
	}
}
