package supervisor

import (
	"reflect"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor/blame"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/option"
	"github.com/gorun-hpc/gorun/mapping"
)

func hostName(number int) string { return "node" + strconv.Itoa(number) }

func exitStatus(code int) syscall.WaitStatus { return syscall.WaitStatus(code << 8) }

// prepared returns a step with perHost ranks on each host, each on the GPU of its local rank.
func prepared(perHost int, hosts ...int) Prepared {
	step := Prepared{Plan: &mapping.Plan{}, Hosts: hosts, Starts: make([]wire.Start, len(hosts))}
	for i, number := range hosts {
		step.Plan.Hosts = append(step.Plan.Hosts, mapping.Host{Host: hostfile.Host{Name: hostName(number)}, NodeRank: i})
		for local := range perHost {
			step.Starts[i].Ranks = append(step.Starts[i].Ranks, wire.Rank{ID: len(step.Plan.Ranks)})
			step.Plan.Ranks = append(step.Plan.Ranks, mapping.Rank{Host: i, GPUs: []mapping.GPU{{Index: local}}})
		}
	}
	return step
}

// A script drives a Supervisor by hand, on hosts 0 and 1 with two ranks each.
type script struct {
	*Supervisor
	clock  time.Time
	next   *Prepare // if one is unanswered
	spawns []Spawn
	ended  *event.Result
}

func newScript(config Config) *script {
	s := &script{Supervisor: New(config), clock: time.Unix(1e9, 0)}
	s.feed(Begin{})
	return s
}

func (s *script) feed(inputs ...Input) {
	for _, input := range inputs {
		s.clock = s.clock.Add(time.Millisecond)
		for _, action := range s.Apply(s.clock, input) {
			switch a := action.(type) {
			case Prepare:
				s.next = &a
			case TestLinks:
				defer s.feed(LinksTested{})
			case Spawn:
				s.spawns = append(s.spawns, a)
			case Finish:
				s.ended = &a.Result
			}
		}
	}
}

// try runs an attempt in which these things happen, and returns the pause that follows it.
func (s *script) try(length time.Duration, inputs func(step int) []Input) (pause time.Duration) {
	s.next = nil
	s.feed(prepared(2, 0, 1))
	s.clock = s.clock.Add(length)
	s.feed(inputs(s.steps)...)
	s.feed(Received{Host: 0, Message: wire.OutputDone{}}, Received{Host: 1, Message: wire.OutputDone{}})
	if s.next == nil && s.ended == nil {
		pause, s.clock = s.Deadline().Sub(s.clock), s.Deadline()
		s.feed(Tick{})
	}
	return pause
}

func exits(step, rank int, status syscall.WaitStatus) Input {
	return Received{Host: rank / 2, Step: step, Message: wire.Exit{Rank: rank, Status: status}}
}

func fails(rank int) func(int) []Input {
	return func(step int) []Input { return []Input{exits(step, rank, exitStatus(3))} }
}

func TestBlame(t *testing.T) {
	segv := syscall.WaitStatus(syscall.SIGSEGV)
	stopping := func(host int, age time.Duration) Input { return Received{Host: host, Message: wire.Stopping{Age: age}} }
	for name, c := range map[string]struct {
		keepGoing bool
		inputs    []Input
		status    int
	}{
		"the first":                      {false, []Input{exits(1, 0, exitStatus(3)), exits(1, 2, exitStatus(4))}, 3},
		"a report that was delayed":      {false, []Input{exits(1, 0, exitStatus(3)), exits(1, 2, exitStatus(4)), stopping(1, time.Second)}, 4},
		"a crash before what it causes":  {false, []Input{exits(1, 0, exitStatus(1)), exits(1, 2, segv)}, 139},
		"a loss that is noticed late":    {false, []Input{exits(1, 0, exitStatus(3)), HostLost{Host: 1}}, 255},
		"not one that dies afterwards":   {false, []Input{exits(1, 0, exitStatus(3)), stopping(1, 0), HostLost{Host: 1}}, 3},
		"not a rank of another attempt":  {false, []Input{exits(7, 0, exitStatus(3)), exits(1, 0, exitStatus(4))}, 4},
		"going on, not a later crash":    {true, []Input{exits(1, 0, exitStatus(1)), exits(1, 2, segv)}, 1},
		"going on, not a later loss":     {true, []Input{exits(1, 0, exitStatus(3)), HostLost{Host: 1}}, 3},
		"going on, a host silent before": {true, []Input{exits(1, 0, exitStatus(3)), HostLost{Host: 1, Silence: time.Second}}, 255},
	} {
		s := newScript(Config{Supervision: option.Supervision{KeepGoing: c.keepGoing}})
		s.try(0, func(int) []Input { return c.inputs })
		if got := s.ended.Failure; got == nil || got.Status != c.status {
			t.Errorf("%s: got %v, want status %d", name, got, c.status)
		}
	}
}

func TestAgentThatHasEndedItsAttemptGetsNoStop(t *testing.T) {
	for _, endsAttempt := range []bool{false, true} {
		s := newScript(Config{})
		s.feed(prepared(1, 0))
		sent := slices.ContainsFunc(s.Apply(s.clock, Received{Step: 1, Message: wire.Exit{EndsAttempt: endsAttempt}}), func(a Action) bool {
			_, isSend := a.(Send)
			return isSend
		})
		s.feed(Received{Message: wire.Stopping{}}, Received{Message: wire.ProcessesGone{}}, Received{Message: wire.OutputDone{}})
		if sent == endsAttempt || s.ended == nil || s.ended.Failure != nil {
			t.Errorf("with EndsAttempt %v, sent is %v and the result is %+v", endsAttempt, sent, s.ended)
		}
	}
}

func TestSlowEndingSaysOnlyWhatIsKnown(t *testing.T) {
	const exited, grace = "gorun: all ranks have exited", " have up to 10s to end (Ctrl-C kills them now)\n"
	answers := func(host int) Input { return Received{Host: host, Message: wire.Stopping{}} }
	finishes := Received{Host: 0, Message: wire.ProcessesGone{}}
	for name, c := range map[string]struct {
		leftovers  option.Leftovers
		lastStatus int
		inputs     []Input
		want       string
	}{
		"a silent host":                   {option.LeftoversEnd, 0, []Input{finishes}, exited + "; no answer yet from node1\n"},
		"a host with processes":           {option.LeftoversEnd, 0, []Input{finishes, answers(1)}, exited + ", but they left processes behind; processes on node1" + grace},
		"one of each":                     {option.LeftoversEnd, 0, []Input{answers(0)}, exited + ", but they left processes behind; no answer yet from node1; processes on node0" + grace},
		"one of each, with no time limit": {option.LeftoversWait, 0, []Input{answers(0)}, exited + "; no answer yet from node1\n"},
		"only processes that may run on":  {option.LeftoversWait, 0, []Input{answers(0), answers(1)}, ""},
		"a silent host after a failure":   {option.LeftoversWait, 3, []Input{finishes}, "gorun: rank 3 on node1 (GPU 1) exited with status 3; no answer yet from node1; processes on node1" + grace},
	} {
		s := newScript(Config{Supervision: option.Supervision{Leftovers: c.leftovers, Grace: 10 * time.Second}})
		s.feed(prepared(2, 0, 1), exits(1, 0, 0), exits(1, 1, 0), exits(1, 2, 0), exits(1, 3, exitStatus(c.lastStatus)))
		s.feed(c.inputs...)
		got := ""
		for _, action := range s.Apply(s.clock.Add(slowStop), Tick{}) {
			if emit, ok := action.(Emit); ok {
				got += emit.Event.Text()
			}
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestRestartsBackOff(t *testing.T) {
	s := newScript(Config{Supervision: option.Supervision{MaxRestarts: 100}})
	var got []float64
	for _, seconds := range []time.Duration{1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 60, 1, 1} {
		got = append(got, s.try(seconds*time.Second, fails(0)).Seconds())
	}
	if want := []float64{0, 0.25, 0.5, 1, 2, 4, 8, 16, 30, 30, 0, 0, 0.25}; !slices.Equal(got, want) {
		t.Errorf("paused for %v, want %v", got, want)
	}
	s = newScript(Config{Supervision: option.Supervision{MaxRestarts: 1, RestartDelay: time.Minute}})
	if got := s.try(time.Hour, fails(0)); got != time.Minute {
		t.Errorf("a delay of a minute gave %v", got)
	}
}

func TestRestartWaitsOnlyIfLostRanksMayStillRun(t *testing.T) {
	for want, inputs := range map[time.Duration][][]Input{
		44 * time.Second: {{HostLost{Host: 1}}, {exits(1, 0, exitStatus(1)), Received{Host: 1, Message: wire.Stopping{}}, HostLost{Host: 1}}},
		0:                {{HostLost{Host: 1, Clean: true}}, {Received{Host: 1, Message: wire.AgentFailure{}}, Received{Host: 1, Message: wire.ProcessesGone{}}, HostLost{Host: 1}}},
	} {
		for _, history := range inputs {
			s := newScript(Config{Spares: true, Supervision: option.Supervision{MaxRestarts: 1, HeartbeatTimeout: 30 * time.Second, Grace: 10 * time.Second}})
			if got := s.try(time.Hour, func(int) []Input { return history }); got.Round(time.Second) != want || s.next == nil {
				t.Errorf("after %+v the job waited for %v, want %v", history, got, want)
			}
		}
	}
}

func TestPrepareNamesTheSuspects(t *testing.T) {
	s := newScript(Config{Spares: true, Supervision: option.Supervision{MaxRestarts: 9}})
	s.try(time.Hour, fails(2))
	s.try(time.Hour, fails(2))
	want := blame.Hardware{Host: 1, GPUs: []mapping.GPU{{Index: 0}}}
	if got := s.next.Suspects; len(got) != 1 || !reflect.DeepEqual(got[0].Hardware, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestSlurmsSignalBetweenAttempts(t *testing.T) {
	term := func(host int) Input { return Received{Host: host, Message: wire.Signalled{Signal: syscall.SIGTERM}} }
	for name, c := range map[string]struct {
		spares bool
		inputs []Input
		ends   bool
	}{
		"one node, with no spares":        {false, []Input{term(0), prepared(2, 0, 1)}, true},
		"one node":                        {true, []Input{term(0), prepared(2, 0, 1)}, false},
		"every node":                      {true, []Input{term(0), term(1), prepared(2, 0, 1)}, true},
		"every node that is left":         {true, []Input{HostLost{Host: 0}, term(1), prepared(2, 1, 2)}, true},
		"the last once the plan is ready": {true, []Input{term(0), prepared(2, 0, 1), term(1)}, true},
	} {
		s := newScript(Config{Spares: c.spares, Supervision: option.Supervision{MaxRestarts: 5}})
		s.try(0, fails(0))
		s.feed(c.inputs...)
		s.clock = s.clock.Add(signalSpread)
		s.feed(Tick{})
		if ended := s.ended != nil && s.ended.Failure.Status == 143; ended != c.ends || (s.attempt == nil) != c.ends {
			t.Errorf("%s: the result is %v, and an attempt runs: %v", name, s.ended, s.attempt != nil)
		}
	}
}
