package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/slurm"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// An allocation is a Dialer's use of the Slurm job that this process runs in.
type allocation struct {
	opts       Options
	starter    *starter
	job        func() (*slurm.Job, error) // asks Slurm on first use
	prelude    string                     // set by job
	suspension suspension

	mu       sync.Mutex
	expected []hostfile.Host             // the hosts that are about to be dialled, and have no step yet
	places   map[*slurm.Node]*slurm.Step // the step that each node's next Dial takes
	steps    []*slurm.Step
	warned   map[hostfile.Host]bool
}

func newAllocation(opts Options, s *starter) *allocation {
	a := &allocation{opts: opts, starter: s, places: map[*slurm.Node]*slurm.Step{}, warned: map[hostfile.Host]bool{}}
	a.job = sync.OnceValues(a.readJob)
	return a
}

func (a *allocation) expect(hosts []hostfile.Host) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.expected = append(a.expected, hosts...)
}

func (a *allocation) readJob() (*slurm.Job, error) {
	ctx, cancel := jobclock.WithTimeout(context.Background(), a.opts.ConnectTimeout)
	defer cancel()
	job, err := slurm.ReadJob(ctx)
	if err != nil {
		return nil, err
	}
	var warning string
	a.prelude, warning = job.Prelude()
	if warning != "" {
		a.opts.Events.Emit(event.AllocationUncertain{Reason: warning})
	}
	return job, nil
}

// awaitJob returns the job, unless ctx ends first. The read goes on in that case, since all hosts share it.
func (a *allocation) awaitJob(ctx context.Context) (*slurm.Job, error) {
	done := make(chan struct{})
	go func() {
		_, _ = a.job()
		close(done)
	}()
	select {
	case <-done:
		return a.job()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// wantsLogin reports whether a host is written so that only SSH will do.
func (a *allocation) wantsLogin(host hostfile.Host) bool {
	return a.opts.Method != option.MethodSlurm && hasUserOrPort(host)
}

// nodeOf returns the node that a host is reached as, or nil.
func (a *allocation) nodeOf(job *slurm.Job, host hostfile.Host) *slurm.Node {
	if a.wantsLogin(host) {
		return nil
	}
	return job.Node(host.Name)
}

// warnOfOutsiders names, in one line, this host and the expected ones that are reached without Slurm.
func (a *allocation) warnOfOutsiders(job *slurm.Job, host hostfile.Host) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.warned[host] {
		return
	}
	var names []string
	for _, h := range slices.Concat(a.expected, []hostfile.Host{host}) {
		isThisNode := h.Name == "localhost" && !a.wantsLogin(h) && job.Here() != nil
		if a.nodeOf(job, h) == nil && !a.warned[h] && !isThisNode {
			a.warned[h] = true
			names = append(names, h.String())
		}
	}
	if len(names) > 0 {
		a.opts.Events.Emit(event.OutsideAllocation{Hosts: names, Job: job.ID})
	}
}

// startInCurrentStep serves the node on which this process is a task of a job step. The agent runs in that step.
func (a *allocation) startInCurrentStep(ctx context.Context, host hostfile.Host) (*Conn, error) {
	a.opts.Events.Emit(event.StartedWithinStep{Host: host.String()})
	return a.starter.start(ctx, host.Name, route{
		open:    func(context.Context, string) (*Conn, error) { return startChild(exec.Command("/bin/sh"), cleanupTime) },
		explain: func(transcript string) error { return errors.New("/bin/sh did not run" + quoted(transcript)) },
		silence: "/bin/sh does not answer",
		prelude: a.prelude,
	})
}

var errSrun = errors.New("srun did not start the agent; to go without Slurm, use --launcher ssh")

// startInNewStep runs srun. The agent starts in a step that its node shares with others or, if that fails, in a step of its own.
func (a *allocation) startInNewStep(ctx context.Context, job *slurm.Job, node *slurm.Node) (*Conn, error) {
	listener, err := a.starter.listen(cmp.Or(a.opts.Ports, job.Ports))
	if err != nil {
		return nil, err
	}
	var shell *slurm.Shell
	shared := false
	r := route{silence: "srun does not start its step", prelude: a.prelude, callBack: listener, passesScript: true}
	r.explain = func(transcript string) error { return fmt.Errorf("%w%s", errSrun, quoted(transcript)) }
	r.open = func(_ context.Context, script string) (*Conn, error) {
		step, stderr := a.takePlace(job, node), new(Tail)
		shared = len(step.Nodes()) > 1
		var err error
		if shell, err = step.Run(node, script, marker, stderr); err != nil {
			return nil, err
		}
		return newConn(shell, stderr), nil
	}
	start := func() (*Conn, error) {
		conn, err := a.starter.start(ctx, node.Name, r)
		if err == nil {
			_ = shell.CloseWrite()
		}
		return conn, err
	}
	conn, err := start()
	var why string
	switch {
	case shared && (errors.Is(err, errSrun) || errors.Is(err, ErrAgent) && shell.Stalled()):
		why = "the common one failed: " + err.Error()
	case shared && err == nil && shell.LacksGPUs():
		why = "the common one lacks some of the job's GPUs there"
		_ = conn.Close()
	default:
		return conn, err
	}
	a.opts.Events.Emit(event.RouteChosen{Host: node.Name, Route: "in a job step of its own", Reason: why})
	return start()
}

// takePlace returns the step in which a node's next agent is to run.
func (a *allocation) takePlace(job *slurm.Job, node *slurm.Node) *slurm.Step {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.places[node] == nil {
		var nodes []*slurm.Node
		a.expected = slices.DeleteFunc(a.expected, func(host hostfile.Host) bool {
			n := a.nodeOf(job, host)
			if n != nil && a.places[n] == nil && !job.Inside(n) {
				nodes = append(nodes, n)
			}
			return n != nil
		})
		for _, step := range job.Steps(append(nodes, node)) {
			a.steps = append(a.steps, step)
			for _, n := range step.Nodes() {
				a.places[n] = step
			}
		}
	}
	defer delete(a.places, node)
	return a.places[node]
}

// A suspension remembers what Slurm last said about whether the job is stopped.
type suspension struct {
	mu    sync.Mutex
	asked time.Time
	seen  time.Time // when the job was last found stopped
}

// seenWithin reports whether the job was stopped recently enough to explain a silence of that length.
func (s *suspension) seenWithin(silence time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.asked) > silence/4 { // all hosts fall silent together, so one query serves them all
		ctx, cancel := context.WithTimeout(context.Background(), silence)
		defer cancel()
		if slurm.Suspended(ctx) {
			s.seen = time.Now()
		}
		s.asked = time.Now()
	}
	return time.Since(s.seen) < 2*silence // the job may have been continued a moment ago
}

// close waits a little for each srun to end.
func (a *allocation) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	for _, step := range a.steps {
		step.Close(ctx, cleanupTime)
	}
}
