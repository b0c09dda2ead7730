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
	reading sync.Once
	job     *slurm.Job
	prelude string
	err     error

	mu       sync.Mutex
	expected []hostfile.Host             // those that are yet to be given places
	places   map[*slurm.Node]*slurm.Step // each is taken by one Dial
	steps    []*slurm.Step
	warned   map[hostfile.Host]bool

	asking    sync.Mutex
	asked     time.Time
	suspended time.Time // when the job was last seen so
}

// Expect names hosts that are about to be dialled, so that they can start together: under Slurm, in one job step.
func (d *Dialer) Expect(hosts []hostfile.Host) {
	if d.useSlurm {
		d.allocation.mu.Lock()
		defer d.allocation.mu.Unlock()
		d.allocation.expected = append(d.allocation.expected, hosts...)
	}
}

func (d *Dialer) slurmJob() (*slurm.Job, error) {
	a := &d.allocation
	a.reading.Do(func() {
		ctx, cancel := jobclock.WithTimeout(context.Background(), d.opts.ConnectTimeout)
		defer cancel()
		if a.job, a.err = slurm.ReadJob(ctx); a.err != nil {
			return
		}
		var warning string
		if a.prelude, warning = a.job.Prelude(); warning != "" {
			d.opts.Events.Emit(event.AllocationUncertain{Reason: warning})
		}
	})
	return a.job, a.err
}

// wantsLogin reports whether a host is written so that only SSH will do.
func (d *Dialer) wantsLogin(host hostfile.Host) bool {
	return d.opts.Method != option.MethodSlurm && (host.Port != 0 || host.User != "")
}

// slurmNode returns the node that a host is reached as, or nil.
func (d *Dialer) slurmNode(job *slurm.Job, host hostfile.Host) *slurm.Node {
	if d.wantsLogin(host) {
		return nil
	}
	return job.Node(host.Name)
}

// dialSlurm starts an agent within the Slurm job, unless the host is to be reached in another way.
func (d *Dialer) dialSlurm(ctx context.Context, host hostfile.Host) (conn *Conn, handled bool, err error) {
	if !d.useSlurm {
		return nil, false, nil
	}
	job, err := await(ctx, d.slurmJob)
	if err != nil {
		return nil, !d.wantsLogin(host), err
	}
	node := d.slurmNode(job, host)
	switch {
	case node == nil && d.opts.Method == option.MethodSlurm:
		return nil, true, fmt.Errorf("not a node of Slurm job %s; leave out the host list to use the job's nodes", job.ID)
	case node == nil:
		needsGrant := job.HasGPUs() && !d.isPlainlyLocal(host) && (job.Node(host.Name) != nil || !d.wantsLogin(host))
		if !d.forbidsSSH() && !needsGrant { // or else dialLogin refuses the host
			d.warnOfOutsiders(job, host)
		}
		return nil, false, nil
	case job.Inside(node):
		d.opts.Events.Emit(event.StartedWithinStep{Host: host.String()})
		conn, err = d.follow(ctx, host.Name, d.withinStep())
	default: // even this machine is left to srun, so that its ranks get the signals that Slurm sends to steps
		d.reportRoute(host.String(), "by srun", "it is a node of Slurm job "+job.ID)
		conn, err = d.dialNode(ctx, job, node)
	}
	if err == nil {
		conn.inherits = true
	}
	return conn, true, err
}

// warnOfOutsiders names, in one line, this host and the expected ones that are reached without Slurm.
func (d *Dialer) warnOfOutsiders(job *slurm.Job, host hostfile.Host) {
	a := &d.allocation
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.warned[host] {
		return
	}
	if a.warned == nil {
		a.warned = map[hostfile.Host]bool{}
	}
	var names []string
	for _, h := range slices.Concat(a.expected, []hostfile.Host{host}) {
		isThisNode := h.Name == "localhost" && !d.wantsLogin(h) && job.Here() != nil
		if d.slurmNode(job, h) == nil && !a.warned[h] && !isThisNode {
			a.warned[h], names = true, append(names, h.String())
		}
	}
	if len(names) > 0 {
		d.opts.Events.Emit(event.OutsideAllocation{Hosts: names, Job: job.ID})
	}
}

func (d *Dialer) withinStep() route {
	return route{
		open:    func(context.Context) (*Conn, error) { return startChild(exec.Command("/bin/sh"), cleanupTime) },
		explain: func(transcript string) error { return errors.New("/bin/sh did not run" + quoted(transcript)) },
		silence: "/bin/sh does not answer",
		prelude: d.allocation.prelude,
	}
}

var errSrun = errors.New("srun did not start the agent; to go without Slurm, use --launcher ssh")

// dialNode starts an agent in the step that the node shares with others or, where that fails it, in one of its own.
func (d *Dialer) dialNode(ctx context.Context, job *slurm.Job, node *slurm.Node) (*Conn, error) {
	listener, err := d.callbacks.open(cmp.Or(d.opts.Ports, job.Ports))
	if err != nil {
		return nil, err
	}
	var shell *slurm.Shell
	shared := false
	r := route{silence: "srun does not start its step", prelude: d.allocation.prelude, callBack: listener}
	r.explain = func(transcript string) error { return fmt.Errorf("%w%s", errSrun, quoted(transcript)) }
	r.run = func(_ context.Context, script string) (*Conn, error) {
		step, stderr := d.takePlace(job, node), new(tail)
		shared = len(step.Nodes()) > 1
		var err error
		if shell, err = step.Run(node, script, marker, stderr); err != nil {
			return nil, err
		}
		return newConn(shell, stderr), nil
	}
	start := func() (*Conn, error) {
		conn, err := d.follow(ctx, node.Name, r)
		if err == nil {
			_ = shell.CloseWrite()
		}
		return conn, err
	}
	conn, err := start()
	switch {
	case shared && (errors.Is(err, errSrun) || errors.Is(err, ErrAgent) && shell.Stalled()):
		d.reportRoute(node.Name, "in a job step of its own", "the common one failed: "+err.Error())
	case shared && err == nil && shell.LacksGPUs():
		d.reportRoute(node.Name, "in a job step of its own", "the common one lacks some of the job's GPUs there")
		_ = conn.Close()
	default:
		return conn, err
	}
	return start()
}

// takePlace returns the step in which a node's next agent is to run.
func (d *Dialer) takePlace(job *slurm.Job, node *slurm.Node) *slurm.Step {
	a := &d.allocation
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.places == nil {
		a.places = map[*slurm.Node]*slurm.Step{}
	}
	if a.places[node] == nil {
		var nodes []*slurm.Node
		a.expected = slices.DeleteFunc(a.expected, func(host hostfile.Host) bool {
			n := d.slurmNode(job, host)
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

// Suspended reports whether the scheduler has stopped the job, so that hosts that have been silent for a time are not lost ones.
func (d *Dialer) Suspended(within time.Duration) bool {
	if !d.useSlurm {
		return false
	}
	a := &d.allocation
	a.asking.Lock()
	defer a.asking.Unlock()
	if time.Since(a.asked) > within/4 { // all hosts fall silent together, and one question does for them
		ctx, cancel := context.WithTimeout(context.Background(), within)
		defer cancel()
		if slurm.Suspended(ctx) {
			a.suspended = time.Now()
		}
		a.asked = time.Now()
	}
	return time.Since(a.suspended) < 2*within // the job may have been continued a moment ago
}

// close waits a little for each srun to end.
func (a *allocation) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), closePatience)
	defer cancel()
	for _, step := range a.steps {
		step.Close(ctx, cleanupTime)
	}
}
