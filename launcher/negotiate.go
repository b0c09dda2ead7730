package launcher

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
)

const (
	// A job that has lost a race for a claim pauses for a random time, whose bound doubles between these.
	firstBackoff, longestBackoff = 4 * time.Millisecond, 2 * time.Second
	// releaseDelay is how long a job that has lost a race may take to end its claims.
	releaseDelay = 200 * time.Millisecond
	// busyPoll is about how often a waiting job looks, and busyReminder how often it says what it waits for.
	busyPoll, busyReminder = time.Second, 5 * time.Minute
)

// A negotiation finds a plan that fits what others are doing on the hosts.
type negotiation struct {
	session *session
	request mapping.Request
	hosts   []*pool.Host // parallel to the request's contacts
	holding bool         // ranks are running, so the job keeps its claims
}

// negotiate plans a request on its contacts and, unless this is a dry run or a rehearsal, claims what the plan gives out.
// It never pauses while it holds a claim, so jobs cannot deadlock, and its pauses are random, so they do not stay in step.
func (s *session) negotiate(request mapping.Request, hosts []*pool.Host) (placement, error) {
	n := &negotiation{session: s, request: request, hosts: hosts}
	return n.run()
}

func (n *negotiation) run() (placement, error) {
	s, request := n.session, n.request
	backoff := firstBackoff
	var reminded time.Time
	lostRace := false
	for {
		plan, err := n.plan()
		var pause time.Duration
		switch {
		case errors.Is(err, mapping.ErrGPUsBusy) && request.Policy.GPUBusy == mapping.GPUBusyWait && !s.dryRun:
			if time.Since(reminded) > busyReminder {
				s.out.Notef("waiting, as %v", err)
				reminded = time.Now()
			}
			pause = busyPoll/2 + rand.N(busyPoll)
		case errors.Is(err, mapping.ErrGPUsBusy) && lostRace:
			// The other job may have lost on another host, and be about to let go. Both must not give up.
			pause, lostRace = releaseDelay+rand.N(releaseDelay), false
		case err != nil:
			return placement{}, err
		default:
			if taken, err := n.claim(plan); taken || err != nil {
				return placement{plan: plan, hosts: n.hosts}, err
			}
			pause, backoff = rand.N(backoff), min(2*backoff, longestBackoff)
			lostRace = true
		}
		if err := n.standBack(pause); err != nil {
			return placement{}, err
		}
	}
}

// plan places the ranks. It turns to hosts that it has not contacted only to keep them off GPUs that are in use.
func (n *negotiation) plan() (*mapping.Plan, error) {
	nodes, inUse := make([]mapping.Node, len(n.hosts)), false
	for i, h := range n.hosts {
		nodes[i] = n.session.node(h)
		inUse = inUse || len(nodes[i].Use)+len(nodes[i].Claims) > 0
	}
	if strict := n.request; inUse && !strict.ContactAll && !hasSpares(strict) && strict.Previous == nil && strict.Policy.GPUBusy != mapping.GPUBusyIgnore {
		strict.Policy.GPUBusy = mapping.GPUBusyRefuse
		if _, err := mapping.Place(strict, nodes); errors.Is(err, mapping.ErrGPUsBusy) {
			if err := n.contactAll(); err != nil {
				return nil, err
			}
			return n.plan()
		}
	}
	return mapping.Place(n.request, nodes)
}

// contactAll adds the rest of the request's hosts. The job did not need them, so it does without any that has a problem.
func (n *negotiation) contactAll() error {
	s, strict := n.session, n.request
	strict.ContactAll, strict.Policy.GPUBusy = true, mapping.GPUBusyRefuse // so that it waits for hosts with idle GPUs
	hosts, err := s.reach(&strict)
	if err != nil {
		return err
	}
	problems, err := s.programs.problems(s.programs.anyUse(hosts))
	if err != nil {
		return err
	}
	var lacking []*pool.Host
	hosts = slices.DeleteFunc(hosts, func(h *pool.Host) bool {
		lacks := problems[h].Status != 0 && !slices.Contains(n.hosts, h)
		if lacks {
			lacking = append(lacking, h)
		}
		return lacks
	})
	n.hosts, n.request.ContactAll, n.request.Exclude = hosts, true, excluding(strict.Exclude, lacking)
	return nil
}

// claim reports whether the job holds all that the plan gives out. A job that binds and assigns nothing asks no host.
func (n *negotiation) claim(plan *mapping.Plan) (bool, error) {
	s := n.session
	if s.dryRun || s.setup.Claimant == "" {
		return true, nil
	}
	var hosts []*pool.Host
	var wants []wire.Claim
	for i, h := range n.hosts {
		c := plan.Hosts[i].Claim()
		if len(c.GPUs) == 0 && c.CPUs.IsEmpty() {
			if n.request.Previous != nil {
				h.Send(0, wire.ReleaseClaim{})
			}
			continue
		}
		want := wire.Claim{GPUs: c.GPUs, CPUs: c.CPUs.IDs(), Force: n.request.Policy.GPUBusy == mapping.GPUBusyIgnore}
		if !want.Force {
			want.Borrowed = c.Borrowed.IDs()
		}
		hosts, wants = append(hosts, h), append(wants, want)
	}
	answers, errs := pool.AskAll[wire.ClaimResult](s.ctx, hosts, func(i int) wire.ToAgent { return wants[i] })
	if err := n.firstLoss(hosts, errs); err != nil || slices.ContainsFunc(answers, func(a wire.ClaimResult) bool { return a.LostRace }) {
		return false, err
	}
	var problems findings
	busy := n.request.Policy.GPUBusy
	for i, answer := range answers {
		switch {
		case answer.Problem == "":
		case len(wants[i].GPUs) > 0 && busy != mapping.GPUBusyAvoid && busy != mapping.GPUBusyIgnore:
			return false, fmt.Errorf("%v: cannot claim its GPUs (%s), so another job could be given them too; --gpu-busy avoid runs without a claim", hosts[i], answer.Problem)
		default:
			problems.add(hosts[i], "other jobs may take the same GPUs and cores, as gorun cannot claim them: "+answer.Problem)
		}
	}
	for _, line := range problems.lines() {
		s.out.Notef("%s", line)
	}
	return true, nil
}

// standBack ends the job's claims, pauses, and looks at the hosts again.
func (n *negotiation) standBack(pause time.Duration) error {
	ctx := n.session.ctx
	for _, h := range n.hosts {
		if !n.holding {
			h.Send(0, wire.ReleaseClaim{})
		}
	}
	select {
	case <-time.After(pause):
	case <-ctx.Done():
		return n.session.interruption()
	}
	return n.lookAgain()
}

func (n *negotiation) lookAgain() error {
	return n.firstLoss(n.hosts, pool.RefreshUsage(n.session.ctx, n.hosts))
}

func (n *negotiation) firstLoss(hosts []*pool.Host, errs []error) error {
	for i, err := range errs {
		if err != nil {
			return n.session.lost(hosts[i], err)
		}
	}
	return nil
}
