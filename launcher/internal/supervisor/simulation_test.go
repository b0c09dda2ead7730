package supervisor

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/option"
)

var (
	histories = flag.Int("simulation.histories", 5000, "how many histories TestSimulation tries")
	firstSeed = flag.Int("simulation.seed", 0, "the seed of the first")
)

func newWorld(seed int) *world {
	w := &world{random: rand.New(rand.NewPCG(uint64(seed), 0)), now: time.Unix(1e9, 0), trace: func(any) {}}
	w.config = Config{
		Spares: w.chance(60),
		Supervision: option.Supervision{
			Grace:            w.upTo(10 * time.Second),
			HeartbeatTimeout: time.Second + w.upTo(30*time.Second),
			MaxRestarts:      w.random.IntN(6),
			RestartDelay:     []time.Duration{-1, 0, 0, 5 * time.Second}[w.random.IntN(4)],
			KeepGoing:        w.chance(25),
			StallWarning:     []time.Duration{0, 0, 15 * time.Second}[w.random.IntN(3)],
			HangTimeout:      []time.Duration{0, 0, 15 * time.Second}[w.random.IntN(3)],
		},
	}
	w.supervisor, w.size = New(w.config), 1+w.random.IntN(4)
	for number := range w.size + w.random.IntN(3) {
		w.machines = append(w.machines, &machine{number: number})
	}
	if w.chance(25) {
		w.after(w.upTo(3*lifetime), w.interrupt)
	}
	if w.chance(25) { // whatever the job is doing then
		w.after(w.upTo(3*lifetime), func() { w.breakHost(w.machines[w.random.IntN(len(w.machines))]) })
	}
	for range w.random.IntN(4) {
		w.after(w.upTo(3*lifetime), w.query)
	}
	return w
}

func blamed(rank int, host string) string { return fmt.Sprintf("rank %d, host %s", rank, host) }

// judge compares the result with what really happened.
func (w *world) judge() {
	attempts := w.result.Attempts
	switch {
	case w.unanswered != 0:
		w.fail("%d queries got no answer", w.unanswered)
	case len(attempts) != len(w.truths) || len(attempts) > w.config.MaxRestarts+1:
		w.fail("%d attempts were made, and %d reported", len(w.truths), len(attempts))
	case w.result.Failure == nil && (len(attempts) == 0 || attempts[len(attempts)-1].Failure != nil):
		w.fail("the job succeeded, and its last attempt did not")
	case w.result.Failure != nil && w.result.Failure.Status == 0:
		w.fail("a failure has status 0")
	default:
		for i, attempt := range attempts {
			w.judgeAttempt(attempt.Failure, w.truths[i])
		}
	}
}

func (w *world) judgeAttempt(f *event.Failure, t *truth) {
	if f == nil {
		if t.unfinished > 0 {
			w.fail("success, with %d ranks unfinished", t.unfinished)
		}
		return
	}
	culprit := blamed(f.Rank, f.Host)
	switch {
	case f.Cause == event.Stopped || f.Cause == event.Timeout:
		if t.interruptedAt.IsZero() {
			w.fail("%q, in a job that nobody interrupted", f.Headline())
		}
		// A rank may die of Slurm's signal a moment before its agent reports the signal.
		if !t.firstFailureReported.IsZero() && t.firstFailureReported.Before(t.interruptedAt.Add(-time.Second)) && !t.hostBroke {
			w.fail("%q hides a rank's earlier failure", f.Headline())
		}
	case f.Cause == event.Hang && f.Rank < 0:
		// Only the stacks of all ranks show which one is stuck, and a broken host sends none.
		if !t.hostBroke || f.Status != wire.StatusTimeout || w.config.HangTimeout == 0 {
			w.fail("%q names no rank, and the causes were %q", f.Headline(), t.causes)
		}
	case slices.Contains(t.causes, culprit):
	case t.stuck && !t.interruptedAt.IsZero() && slices.Contains(t.causes, blamed(-1, f.Host)):
		// The others waited for a rank of a silent host, and the job was interrupted before that host counted as lost.
	case !slices.Contains(t.failed, culprit):
		w.fail("%q is blamed, which did not fail; the causes were %q", f.Headline(), t.causes)
	case !t.hidesItsCause():
		w.fail("%q is blamed, and the causes were %q", f.Headline(), t.causes)
	}
}

// hidesItsCause reports whether gorun could not have found the cause. It may then blame a rank that failed as a result.
func (t *truth) hidesItsCause() bool {
	interrupted := !t.interruptedAt.IsZero()
	return t.crashUnreported ||
		t.stuck && (len(t.causes) > 1 || interrupted) || // either ends the search for the stuck rank
		interrupted && t.hostBroke // gorun does not wait to find out about a silent host
}

// TestSimulation runs seeded histories of faults, signals and restarts. Each must end, succeed only if every rank
// finished, blame a fault and not what followed from it, and never have ranks of two attempts alive together.
func TestSimulation(t *testing.T) {
	causes, attempts := map[event.Cause]int{}, 0
	for seed := *firstSeed; seed < *firstSeed+*histories; seed++ {
		w := newWorld(seed)
		if *histories == 1 {
			w.trace = func(what any) { t.Logf("%s %T %+[2]v", w.now.Format("04:05.000"), what) }
		}
		w.run()
		if w.err == nil {
			w.judge()
		}
		if w.err != nil {
			t.Fatalf("%v\nwith %+v; to follow it, use -simulation.seed %d -simulation.histories 1", w.err, w.config, seed)
		}
		attempts += len(w.result.Attempts)
		if f := w.result.Failure; f != nil {
			causes[f.Cause]++
		}
	}
	t.Logf("%d histories, %d attempts; failures by cause: %v", *histories, attempts, causes)
}
