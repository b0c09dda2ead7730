package supervisor

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/option"
)

var (
	spawnRequested = Received{Step: 1, Message: wire.Spawn{ID: 1, Rank: 1, Commands: []wire.Command{{Program: wire.Program{Args: []string{"worker"}}, Ranks: 4}}}}
	noRoom         = Refused{Failure: event.Failure{Status: wire.StatusUsage, Err: errors.New("no room")}}
	bothDone       = []Input{Received{Host: 0, Message: wire.OutputDone{}}, Received{Host: 1, Message: wire.OutputDone{}}}
)

// withWorkers has two ranks on host 0, which have spawned two on each of hosts 0 and 1.
func withWorkers() *script {
	s := newScript(Config{})
	s.feed(prepared(2, 0), spawnRequested, prepared(2, 0, 1))
	return s
}

func joinedAndExited(step, rank int) Input {
	return Received{Step: step, Message: wire.Exit{Rank: rank, UsedMPI: true}}
}

func TestAttemptEndsWithItsLastStep(t *testing.T) {
	s := withWorkers()
	s.feed(joinedAndExited(1, 0), joinedAndExited(1, 1), joinedAndExited(2, 0), joinedAndExited(2, 1), joinedAndExited(2, 2))
	if s.attempt.stopper.started {
		t.Fatal("the attempt ended while a rank of its second step ran")
	}
	s.feed(exits(2, 3, exitStatus(5)))
	s.feed(bothDone...)
	f := s.ended.Failure
	if f.Rank != 5 || s.ended.Attempts[0].Size != 6 || !strings.HasPrefix(f.Headline(), "rank 5 on node1 (spawned as rank 3 of worker") {
		t.Errorf("got %+v", f)
	}
}

func TestCrashIsBlamedBeforeTheMPIErrorThatItCaused(t *testing.T) {
	output := wire.ErrorOutput{PeerError: wire.MPIPeerDisconnected}
	for _, exit := range []wire.Exit{{Rank: 3, Status: syscall.WaitStatus(syscall.SIGKILL)}, {Rank: 3, Unfinished: "MPI_Finalize"}} {
		s := withWorkers()
		s.feed(Received{Step: 1, Message: wire.Abort{Status: 14, ErrorOutput: output}}, Received{Host: 1, Step: 2, Message: exit})
		s.feed(bothDone...)
		if f := s.ended.Failure; f.Rank != 5 {
			t.Errorf("after %+v, got %+v", exit, f)
		}
	}
}

func TestSpawnWaitsForSlotsToComeFree(t *testing.T) {
	s := withWorkers()
	s.feed(spawnRequested, noRoom, joinedAndExited(2, 0))
	if len(s.spawns) != 3 || len(s.spawns[2].Running.Ranks) != 5 || s.spawns[2].Position.FirstRank != 6 {
		t.Fatalf("asked for %+v", s.spawns)
	}
	s.feed(noRoom)
	if s.attempt.stopper.started {
		t.Fatal("the spawn was refused while workers might yet exit")
	}
	s.clock = s.clock.Add(freeSlotTimeout)
	s.feed(Tick{}, noRoom)
	s.feed(bothDone...)
	if f := s.ended.Failure; f.Status != wire.StatusUsage || !strings.HasSuffix(f.Headline(), "cannot spawn 4 ranks of worker: no room") {
		t.Errorf("got %+v", f)
	}
}

func TestAttemptOutlastsThePlanningOfASpawn(t *testing.T) {
	s := newScript(Config{Supervision: option.Supervision{MaxRestarts: 1}})
	s.feed(prepared(2, 0), spawnRequested, exits(1, 0, exitStatus(3)))
	s.next = nil
	s.feed(bothDone...)
	if s.next != nil {
		t.Fatal("two steps are being planned at once")
	}
	s.feed(prepared(2, 0, 1))
	if s.next == nil || s.steps != 1 {
		t.Errorf("the next attempt is %+v, after %d steps", s.next, s.steps)
	}
}
