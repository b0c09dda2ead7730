package prepare

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/hostset"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
)

const (
	// A job that has lost a race for a claim pauses for a random time, whose bound doubles between these.
	firstBackoff, longestBackoff = 4 * time.Millisecond, 2 * time.Second
	// releaseDelay is how long a job that has lost a race may take to end its claims.
	releaseDelay = 200 * time.Millisecond
)

// A claimLoop plans and claims until it holds a plan that fits what other jobs are doing on the hosts.
// It keeps no claim while it waits, and waits only for jobs that run or that came earlier (queue.go), so jobs cannot
// deadlock. Its pauses after a lost race are random, so jobs do not stay in step.
type claimLoop struct {
	placer  *Placer
	request mapping.Request
	hosts   []*pool.Host // parallel to the request's contacts
	holding bool         // ranks are running, so the job keeps its claims
}

// run does without a host that is lost while the job waits, if the job has a size of its own and so may fit on the others.
// A wait can last for days, and the job's place in line must not depend on every host that it has listed.
func (l *claimLoop) run() (placement, error) {
	placed, err := l.planAndClaim()
	mayDoWithout := l.request.Previous == nil && !l.holding && !fillsAllHosts(l.request)
	for errors.Is(err, hostset.ErrLost) && mayDoWithout && !l.placer.queue.since.IsZero() {
		if err := l.contactAll(); err != nil {
			return placement{}, err
		}
		err = l.releaseAndBackOff(0)
		if err == nil {
			placed, err = l.planAndClaim()
		}
	}
	return placed, err
}

func (l *claimLoop) planAndClaim() (placement, error) {
	p, request := l.placer, l.request
	backoff := firstBackoff
	lostRace := false
	for {
		plan, err := l.plan()
		var pause time.Duration
		switch {
		case errors.Is(err, mapping.ErrGPUsBusy) && request.Policy.Waits() && !p.dryRun:
			if err := l.checkBeforeWaiting(); err != nil {
				return placement{}, err
			}
			// A job that restarts lets go of its old claims only after this, when its place keeps later jobs off them.
			if err := l.wait(err); err != nil {
				return placement{}, err
			}
			backoff = firstBackoff
		case errors.Is(err, mapping.ErrGPUsBusy) && lostRace:
			// The other job may have lost on another host, and be about to let go. If both gave up now, neither would run.
			pause, lostRace = releaseDelay+rand.N(releaseDelay), false
		case err != nil:
			return placement{}, err
		default:
			claimed, err := l.claim(plan)
			if err != nil {
				return placement{}, err
			}
			if claimed {
				l.endWait()
				return newPlacement(plan, l.hosts), nil
			}
			pause, backoff = rand.N(backoff), min(2*backoff, longestBackoff)
			lostRace = true
		}
		if err := l.releaseAndBackOff(pause); err != nil {
			return placement{}, err
		}
	}
}

// checkBeforeWaiting refuses a detached job whose program no host can run, while its user is still there to see that.
func (l *claimLoop) checkBeforeWaiting() error {
	p := l.placer
	if !l.request.Policy.AutoWaits || p.queue.ticket != 0 || len(p.job.Programs) != 1 {
		return nil
	}
	problems, err := p.Programs.Problems(nil, l.hosts)
	if err != nil || slices.ContainsFunc(l.hosts, func(h *pool.Host) bool { return problems[h].Status == 0 }) {
		return err
	}
	return hostset.Refusal(l.hosts, func(h *pool.Host) wire.Problem { return problems[h] })
}

// plan places the ranks. It contacts further hosts only if GPUs that are in use stand in the way or scatter the ranks,
// or if a host is too small for its share of a PyTorch job.
func (l *claimLoop) plan() (*mapping.Plan, error) {
	nodes := l.placer.nodes(l.hosts)
	inUse := slices.ContainsFunc(nodes, func(node mapping.Node) bool { return len(node.Use)+len(node.Claims) > 0 })
	contactedAll := l.request.ContactAll || hasSpares(l.request) || l.request.Previous != nil
	if inUse && !contactedAll && l.request.Policy.GPUBusy != mapping.GPUBusyIgnore {
		strict := l.request
		strict.Policy.GPUBusy = mapping.GPUBusyRefuse
		plan, err := mapping.Place(strict, nodes)
		if errors.Is(err, mapping.ErrGPUsBusy) || err == nil && plan.Scattered {
			if err := l.contactAll(); err != nil {
				return nil, err
			}
			return l.plan()
		}
	}
	plan, err := mapping.Place(l.request, nodes)
	if !contactedAll && mayFitOtherHosts(l.request, err) {
		if err := l.contactAll(); err != nil {
			return nil, err
		}
		return l.plan()
	}
	return plan, err
}

// contactAll adds the rest of the request's hosts. The job did not need them, so it does without any that has a problem.
func (l *claimLoop) contactAll() error {
	p, strict := l.placer, l.request
	strict.ContactAll, strict.Policy.GPUBusy = true, mapping.GPUBusyRefuse // so that it waits for hosts with idle GPUs
	hosts, err := p.connect(&strict)
	if err != nil {
		return err
	}
	problems, err := p.Programs.Problems(nil, hosts)
	if err != nil {
		return err
	}
	var lacking []*pool.Host
	hosts = slices.DeleteFunc(hosts, func(h *pool.Host) bool {
		lacks := problems[h].Status != 0 && !slices.Contains(l.hosts, h)
		if lacks {
			lacking = append(lacking, h)
		}
		return lacks
	})
	l.hosts, l.request.ContactAll, l.request.Exclude = hosts, true, excluding(strict.Exclude, lacking)
	return nil
}

// claim reports whether the job holds all that the plan gives out. A job that binds and assigns nothing asks no host.
func (l *claimLoop) claim(plan *mapping.Plan) (bool, error) {
	p := l.placer
	if p.dryRun {
		return true, nil
	}
	if err := p.refuseUnseenUse(plan, l.hosts); err != nil || p.Hosts.Setup.Claimant == "" {
		return err == nil, err
	}
	var hosts []*pool.Host
	var wants []wire.Claim
	ticket := p.queue.ticket.orNext(usagesOf(l.hosts))
	for i, h := range l.hosts {
		c := plan.Hosts[i].Claim()
		if len(c.GPUs) == 0 && c.CPUs.IsEmpty() {
			if l.request.Previous != nil {
				h.Send(0, wire.ReleaseClaim{})
			}
			continue
		}
		force := l.request.Policy.GPUBusy == mapping.GPUBusyIgnore
		want := wire.Claim{GPUs: c.GPUs, CPUs: c.CPUs.IDs(), Force: force, Ticket: int64(ticket)}
		if !want.Force {
			want.Borrowed = c.Borrowed.IDs()
		}
		hosts, wants = append(hosts, h), append(wants, want)
	}
	answers, errs := pool.AskAll[wire.ClaimResult](p.ctx, hosts, func(i int) wire.ToAgent { return wants[i] })
	lostRace := slices.ContainsFunc(answers, func(a wire.ClaimResult) bool { return a.LostRace })
	if err := hostset.FirstLost(p.ctx, hosts, errs); err != nil || lostRace {
		return false, err
	}
	p.queue.ticket = ticket
	var problems hostset.Groups[string]
	for i, answer := range answers {
		switch {
		case answer.Problem == "":
		case len(wants[i].GPUs) > 0 && !takesBusyGPUs(l.request.Policy):
			return false, fmt.Errorf("%v: cannot claim its GPUs (%s), so another job could be given them too; "+
				"--gpu-busy avoid runs without a claim", hosts[i], answer.Problem)
		default:
			problems.Add(answer.Problem, hosts[i])
		}
	}
	for cause, names := range problems.All {
		p.emit(event.ClaimSkipped{Hosts: names, Cause: cause})
	}
	return true, nil
}

// releaseAndBackOff ends the job's claims, pauses, and asks the hosts again what is in use.
func (l *claimLoop) releaseAndBackOff(pause time.Duration) error {
	ctx := l.placer.ctx
	for _, h := range l.hosts {
		if !l.holding {
			h.Send(0, wire.ReleaseClaim{})
		}
	}
	select {
	case <-time.After(pause):
	case <-ctx.Done():
		return event.Interruption(ctx)
	}
	return l.refreshUsage()
}

func (l *claimLoop) refreshUsage() error {
	errs := pool.RefreshUsage(l.placer.ctx, l.hosts)
	l.checkPlace()
	return hostset.FirstLost(l.placer.ctx, l.hosts, errs)
}
