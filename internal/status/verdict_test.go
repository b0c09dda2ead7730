package status

import (
	"flag"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gorun-hpc/gorun/internal/reduce"
)

func init() {
	_ = flag.Set("rapid.seed", "1") // the command line may override it
}

func TestCertainHangs(t *testing.T) {
	for name, test := range map[string]struct {
		arrange func(j *job, world []*Slot)
		want    string
	}{
		"counts differ": {func(j *job, world []*Slot) {
			world[0].Enter(new(allreduce(1)))
			world[2].Enter(&Call{Seq: 1, Kind: Allreduce, Type: reduce.Float32, Op: reduce.Sum})
		}, "mismatched collectives: rank 0 on node1 called Allreduce #1 (float32 x 256, Sum), " +
			"but rank 2 on node1 called Allreduce #1 (float32 x 0, Sum)"},
		"a root has run ahead": {func(j *job, world []*Slot) {
			j.complete(world[0], Call{Seq: 1, Kind: Bcast})
			j.block(world[0], barrier(2), 1)
			j.block(world[1], barrier(1), 0)
		}, "mismatched collectives: rank 0 on node1 called Bcast #1 (root 0), but rank 1 on node1 called Barrier #1"},
		"a circle across communicators": {func(j *job, world []*Slot) {
			j.blockOn(0, j.pages[0].Slot(9, 2), allreduce(1), 1)
			j.block(world[1], barrier(1), 0)
			j.block(world[2], barrier(1), 0)
		}, "deadlock: ranks 1-2 on node1 wait in Barrier #1; rank 0 on node1 waits in Allreduce #1 (float32 x 256, Sum) on a communicator of 2;"},
		"a circle": {func(j *job, world []*Slot) {
			j.leave(2)
			j.block(world[0], recv(1), 1)
			j.block(world[1], recv(0), 0)
		}, "deadlock: rank 0 on node1 waits in Recv (int x 1, from rank 1, tag 7); rank 1 on node1 waits in Recv (int x 1, from rank 0, tag 7);"},
		"a rank receives from itself": {func(j *job, world []*Slot) {
			j.leave(0)
			j.leave(2)
			j.block(world[1], recv(1), 1)
		}, "deadlock: rank 1 on node1 waits in Recv (int x 1, from rank 1, tag 7); " + SelfWait},
		"all wait for anyone": {func(j *job, world []*Slot) {
			j.block(world[0], recv(Any), Any)
			j.block(world[1], barrier(1), Any)
			j.block(world[2], barrier(1), Any)
		}, "deadlock: rank 0 on node1 waits in Recv (int x 1, from any rank, tag 7); ranks 1-2 on node1 wait in Barrier #1;"},
		"the sender left": {func(j *job, world []*Slot) {
			j.leave(1)
			j.leave(2)
			j.block(world[0], recv(2), 2)
		}, "rank 2 on node1 left the job while rank 0 on node1 waits in Recv (int x 1, from rank 2, tag 7)"},
		"every sender left": {func(j *job, world []*Slot) {
			j.leave(1)
			j.leave(2)
			j.block(world[0], recv(Any), Any)
		}, "ranks 1-2 on node1 left the job while rank 0 on node1 waits in Recv"},
		"a rank skipped a collective": {func(j *job, world []*Slot) {
			j.leave(2)
			j.block(world[0], barrier(1), 1)
			j.block(world[1], barrier(1), 0)
		}, "rank 2 on node1 left the job while ranks 0-1 on node1 wait in Barrier #1"},
		"a rank never joined": {func(j *job, world []*Slot) {
			*j.pages[2].layout = pageLayout{}
			j.SetPhase(2, Exited)
			j.block(world[0], barrier(1), Any)
		}, "rank 2 on node1 exited without joining the job while rank 0 on node1 waits in Barrier #1"},
		"a rank closed a part": {func(j *job, world []*Slot) {
			j.pages[1].Slot(9, 2).Close(true)
			j.blockOn(0, j.pages[0].Slot(9, 2), recv(1), 1)
			j.block(world[1], barrier(1), 0)
			j.block(world[2], barrier(1), 0)
		}, "rank 1 on node1 closed the communicator while ranks 1-2 on node1 wait in Barrier #1; rank 0 on node1 waits in Recv"},
	} {
		t.Run(name, func(t *testing.T) {
			j := newJob(3)
			test.arrange(j, j.world)
			if got := j.verdict(5); !strings.HasPrefix(got, test.want) {
				t.Errorf("got  %q\nwant %q", got, test.want)
			}
		})
	}
}

// Each case takes one certainty from a job in which every rank waits for the next.
func TestDoubtGivesNoVerdict(t *testing.T) {
	for name, doubt := range map[string]func(j *job){
		"a rank computes": func(j *job) { j.unblock(2) },
		"a rank is stopped": func(j *job) {
			j.look()
			j.findings[1] = Progressing
		},
		"a goroutine or a timer could act": func(j *job) { j.findings[1] = NoProgress },
		"a listener outlives the others": func(j *job) {
			j.leave(1)
			j.leave(2)
			j.findings[0] = NoProgress
		},
		"data trickles in":        func(j *job) { j.beforePoll = func() { j.pages[1].Report(Stuck, j.pages[1].moves+1) } },
		"the caller knows better": func(j *job) { j.beforePoll = j.DiscardEvidence },
		"a rank stopped while writing its call": func(j *job) {
			j.unblock(1)
			j.world[0].Enter(new(allreduce(5)))
			j.complete(j.world[1], barrier(1))
			j.world[1].layout.calls[1].a = 5
		},
	} {
		t.Run(name, func(t *testing.T) {
			j := newJob(3)
			for rank, s := range j.world {
				j.block(s, recv(int32(rank+1)%3), (rank+1)%3)
			}
			doubt(j)
			wantText(t, j.verdict(30), "")
		})
	}
}

// A token goes round the ranks, so they never deadlock, while each host's requests and answers are delayed at will.
func TestDelayedSnapshotsGiveNoVerdict(t *testing.T) {
	type answer struct {
		round    uint64
		snapshot Snapshot
	}
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(2, 3).Draw(t, "ranks")
		j := newJob(size)
		wait := func(rank int) {
			from := (rank + size - 1) % size
			j.block(j.world[rank], recv(int32(from)), from)
		}
		for rank := 1; rank < size; rank++ {
			wait(rank)
		}
		holder := 0
		requests, answers := make([][]uint64, size), make([][]answer, size)
		for range 60 {
			if rapid.IntRange(0, 5).Draw(t, "pass") == 0 {
				wait(holder)
				holder = (holder + 1) % size
				j.unblock(holder)
			}
			j.look()
			round := j.NextRound()
			for rank := range size {
				requests[rank] = append(requests[rank], round)
				for range min(rapid.IntRange(0, 3).Draw(t, "requests"), len(requests[rank])) {
					answers[rank] = append(answers[rank], answer{requests[rank][0], Read(j.pages[rank].bytes())})
					requests[rank] = requests[rank][1:]
				}
				for range min(rapid.IntRange(0, 1+rank).Draw(t, "answers"), len(answers[rank])) {
					j.Observe(rank, answers[rank][0].round, answers[rank][0].snapshot, j.now)
					answers[rank] = answers[rank][1:]
				}
			}
			if verdict := j.Verdict(); verdict != "" {
				t.Fatal(verdict)
			}
		}
	})
}

func TestLargeDeadlockReadsShort(t *testing.T) {
	j := newJob(1024)
	for rank, s := range j.world {
		j.block(s, recv(int32(rank+1)%1024), (rank+1)%1024)
	}
	if got := j.verdict(5); !strings.Contains(got, "ranks 6-1023 wait in other calls") || len(got) > 600 {
		t.Errorf("got %q", got)
	}
}
