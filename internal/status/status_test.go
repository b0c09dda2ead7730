package status

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/reduce"
)

// A job is real pages and a Monitor, with the test in the place of the ranks. Ranks 0 to 3 are on node1, and so on.
type job struct {
	*Monitor
	pages    []*Page
	world    []*Slot
	findings []Finding   // what each rank finds at each look
	notices  []WaitEntry // of each rank's latest wait
	now      time.Time

	beforePoll func()
}

func newJob(size int) *job {
	j := &job{findings: make([]Finding, size), notices: make([]WaitEntry, size), beforePoll: func() {}}
	hosts := make([]string, size)
	for rank := range hosts {
		hosts[rank] = fmt.Sprint("node", rank/4+1)
		j.pages = append(j.pages, newPage(new(pageLayout)))
		j.world = append(j.world, j.pages[rank].Slot(World, size))
	}
	j.Monitor = NewMonitor(hosts)
	return j
}

func (p *Page) bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(p.layout)), PageSize) }

// block adds a wait to a rank that has nothing else to do.
func (j *job) block(s *Slot, call Call, peer int) { j.blockOn(slices.Index(j.world, s), s, call, peer) }

func (j *job) blockOn(rank int, s *Slot, call Call, peer int) {
	if call.Seq != 0 {
		s.Enter(&call)
	}
	j.notices[rank], j.findings[rank] = WaitEntry{}, Stuck
	j.pages[rank].Show(&j.notices[rank], new(s.Waiting(call)), peer, 0)
}

func (j *job) unblock(rank int) {
	j.pages[rank].Hide(&j.notices[rank])
	j.findings[rank] = Progressing
	j.pages[rank].Report(Progressing, 0)
}

func (j *job) complete(s *Slot, call Call) {
	s.Enter(&call)
	s.Exit()
}

func (j *job) leave(rank int) {
	j.world[rank].Close(true)
	j.SetPhase(rank, Left)
}

func (j *job) look() {
	for range PollInterval / CheckInterval {
		for rank, finding := range j.findings {
			if finding != Progressing {
				j.pages[rank].Report(finding, j.pages[rank].moves)
			}
		}
	}
}

func (j *job) poll() {
	j.look()
	j.now = j.now.Add(PollInterval)
	round := j.NextRound()
	for rank, page := range j.pages {
		j.Observe(rank, round, Read(page.bytes()), j.now)
	}
}

// verdict polls for the given number of rounds and returns the first verdict.
func (j *job) verdict(rounds int) string {
	for range rounds {
		j.beforePoll()
		j.poll()
		if verdict := j.Verdict(); verdict != "" {
			return verdict
		}
	}
	return ""
}

func allreduce(seq uint64) Call {
	return Call{Seq: seq, Kind: Allreduce, Type: reduce.Float32, Count: 256, Op: reduce.Sum}
}
func barrier(seq uint64) Call { return Call{Seq: seq, Kind: Barrier} }
func recv(from int32) Call    { return Call{Kind: Recv, Type: reduce.Int, Count: 1, Peer: from, Tag: 7} }
func send(to int32) Call      { return Call{Kind: Send, Type: reduce.Int, Count: 1, Peer: to, Tag: 7} }

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestCallsSurviveThePage(t *testing.T) {
	for want, call := range map[string]Call{
		"Allreduce #1042 (float32 x 256, Sum)":     allreduce(1042),
		"Barrier #3":                               barrier(3),
		"gpu.Bcast #1 (float16 x 0, root 2)":       {Seq: 1, Kind: Bcast, Type: reduce.Half, Peer: 2, Device: true},
		"Gatherv #9 (int8, root 0)":                {Seq: 9, Kind: Gatherv, Type: reduce.Int8, Count: Varies},
		"Send (int x 1, to rank 3, tag 7)":         send(3),
		"Recv (24 bytes, from any rank, any tag)":  {Kind: Recv, Count: 24, Peer: Any, Tag: Any},
		"call 200 #1 (type 99 x 1, operator 77)":   {Seq: 1, Kind: 200, Type: 99, Count: 1, Op: 77},
		"Scan #8589934592 (int8 x 4294967296, Or)": {Seq: 1 << 33, Kind: Scan, Type: reduce.Int8, Count: 1 << 32, Op: reduce.Or},
	} {
		j := newJob(1)
		j.world[0].Enter(&call)
		j.poll()
		wantText(t, j.Describe(0), "in "+want)
	}
}

func TestOpenSharesAPageOfTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "status")
	file, err := os.Create(path)
	if err == nil {
		err = file.Truncate(2 * PageSize)
	}
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if _, err := Open(file, 2); err == nil {
		t.Error("opened a page past the end of the file")
	}
	page, err := Open(file, 1)
	if err != nil {
		t.Fatal(err)
	}
	page.Slot(World, 1).Enter(new(barrier(5)))
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	m := NewMonitor([]string{"a", "a"})
	for rank := range 2 {
		m.Observe(rank, 0, Read(data[rank*PageSize:]), time.Time{})
	}
	wantText(t, m.Describe(0), "not in the library yet")
	wantText(t, m.Describe(1), "in Barrier #5")
}

// sample returns the bytes that an earlier build wrote.
func TestListenerIsNoStallWhileItsRankGetsOn(t *testing.T) {
	j := newJob(1)
	j.blockOn(0, j.pages[0].Slot(9, 1), recv(Any), Any)
	j.findings[0] = NoProgress
	for seq := range uint64(10) {
		j.complete(j.world[0], barrier(seq+1))
		j.poll()
		wantText(t, j.Stall(j.now, time.Second), "")
	}
	wantText(t, j.Stall(j.now.Add(time.Second), time.Second), "rank 0 on node1 waits in Recv (int x 1, from any rank, tag 7) on a communicator of 1; "+
		"only another goroutine or a timer of rank 0 on node1 could end these waits")
}

func TestPollingIsAWaitWhileItGoesOn(t *testing.T) {
	j := newJob(2)
	j.leave(1)
	var polls uint64
	test := func() {
		polls++
		j.pages[0].Show(&j.notices[0], new(j.world[0].Waiting(recv(1))), Any, polls)
	}
	test()
	j.verdict(20)
	wantText(t, j.Stall(j.now, time.Second)+j.Summary(), "")
	j.beforePoll = test
	wantText(t, j.verdict(20), "")
	wantText(t, j.Stall(j.now, time.Second), "rank 0 on node1 waits in Recv (int x 1, from rank 1, tag 7); rank 1 on node1 is past Close")
}

func TestStall(t *testing.T) {
	j := newJob(8)
	for rank, s := range j.world {
		j.complete(s, barrier(1041))
		if rank != 6 {
			j.block(s, allreduce(1042), 6)
		}
	}
	j.poll()
	wantText(t, j.Stall(j.now.Add(time.Minute-1), time.Minute), "")
	const stall = "ranks 0-5,7 wait in Allreduce #1042; rank 6 on node2 has not entered it"
	wantText(t, j.Stall(j.now.Add(time.Minute), time.Minute), stall)
	j.poll()
	wantText(t, j.Stall(j.now.Add(time.Hour), time.Minute), "")
	wantText(t, j.Summary(), stall)
	wantText(t, j.Describe(0), "in Allreduce #1042 (float32 x 256, Sum), waiting for rank 6")
	wantText(t, j.Describe(6), "outside the library, after Barrier #1041")
}

func TestRepeatedCallIsNoStall(t *testing.T) {
	j := newJob(2)
	for range 10 {
		j.unblock(0)
		j.block(j.world[0], recv(1), 1)
		j.poll()
		wantText(t, j.Stall(j.now, time.Second), "")
	}
	wantText(t, j.Stall(j.now.Add(time.Second), time.Second),
		"rank 0 on node1 waits in Recv (int x 1, from rank 1, tag 7); rank 1 on node1 is outside the library")
}

func TestSlotsAreReusedAndMayRunOut(t *testing.T) {
	j := newJob(1)
	page := j.pages[0]
	for id := range uint64(1000) {
		s := page.Slot(id+1, 1)
		j.complete(s, barrier(id+1))
		s.Close(true)
	}
	if page.layout.usedSlots > 1+keptClosed {
		t.Errorf("%d slots are in use for one open communicator", page.layout.usedSlots)
	}
	for id := range uint64(2 * slotCount) {
		page.Slot(id+2000, 1).Enter(new(barrier(1)))
	}
	j.poll()
	if got := strings.Count(j.Describe(0), "Barrier #1 "); got != slotCount-1 {
		t.Errorf("a full page shows %d calls, want %d", got, slotCount-1)
	}
	j.blockOn(0, page.Slot(9999, 1), barrier(7), 0)
	if got := j.verdict(5); !strings.Contains(j.Describe(0), "Barrier #7 ") || got == "" {
		t.Errorf("a wait on a communicator with no slot is described as %q, and judged %q", j.Describe(0), got)
	}
}

func TestRecordingAllocatesNothing(t *testing.T) {
	j := newJob(1)
	s := j.world[0]
	if n := testing.AllocsPerRun(10, func() {
		call := allreduce(s.lastSeq + 1)
		s.Enter(&call)
		j.blockOn(0, s, call, Any)
		j.look()
		j.unblock(0)
		s.Exit()
	}); n != 0 {
		t.Errorf("a call allocates %v times", n)
	}
}

// FuzzPage overwrites part of a page, as a rank with a wild pointer would.
func FuzzPage(f *testing.F) {
	for offset := 0; offset < headerSize+slotSize; offset += 8 {
		f.Add(uint16(offset), []byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f})
	}
	f.Fuzz(func(t *testing.T, offset uint16, garbage []byte) {
		j := newJob(2)
		for _, s := range j.world {
			s.Enter(new(allreduce(1)))
		}
		copy(j.pages[0].bytes()[offset%PageSize:], garbage)
		j.Observe(1, 0, Snapshot(garbage), j.now)
		wantText(t, j.verdict(5), "")
		if j.Describe(0) == "" || j.Summary() == "" {
			t.Error("no description")
		}
	})
}

func BenchmarkEnterExit(b *testing.B) {
	s, call := newJob(1).world[0], allreduce(0)
	for b.Loop() {
		call.Seq++
		s.Enter(&call)
		s.Exit()
	}
}

// BenchmarkRound times the launcher's work for a job in which every rank waits for the next, but for the last.
func BenchmarkRound(b *testing.B) {
	for _, size := range []int{512, 5120} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			j := newJob(size)
			for rank, s := range j.world[:size-1] {
				j.block(s, recv(int32(rank+1)), rank+1)
			}
			for b.Loop() {
				j.verdict(1)
				j.Stall(j.now, time.Second)
			}
		})
	}
}
