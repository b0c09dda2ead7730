package prepare

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/hostset"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
)

const (
	// waitReminder is how often a waiting job says what it waits for.
	waitReminder = 5 * time.Minute
	// A waiting job is notified when a gorun leaves GPUs to it, but must poll for those that other programs use. It polls
	// each second, and one second less often for each of this many jobs ahead of it, so that a long queue costs little.
	waitersPerSecond = 16
)

// A ticket is a job's place in line, which is the same on all of its hosts. Lower ones go first.
// It is zero until the job waits or has its claim, and such a job comes after all others.
type ticket int64

func (t ticket) comesAfter(w wire.Waiter) bool { return t == 0 || w.Ticket < int64(t) }

// orNext returns the ticket, or if there is none yet, one that comes after every job on these hosts.
// The launcher's own clock plays no part.
func (t ticket) orNext(usages []wire.Usage) ticket {
	if t != 0 {
		return t
	}
	for _, usage := range usages {
		t = max(t, ticket(usage.NextTicket))
	}
	return t
}

// withReservations returns a node on which the GPUs that earlier waiters have reserved count as claimed.
func (t ticket) withReservations(node mapping.Node, usage wire.Usage) mapping.Node {
	for _, w := range usage.Waiters {
		if t.comesAfter(w) && len(w.Reserved) > 0 {
			holder := fmt.Sprintf("reserved for %s, which has waited %v", w.Holder, w.Age.Round(time.Second))
			node.Claims = append(node.Claims, mapping.Claim{Holder: holder, GPUs: w.Reserved, Reserved: true})
		}
	}
	return node
}

// ahead returns the number of jobs that wait for some of these hosts, and come first.
func (t ticket) ahead(usages []wire.Usage) int {
	jobs := map[string]bool{}
	for _, usage := range usages {
		for _, w := range usage.Waiters {
			if t.comesAfter(w) {
				jobs[w.ID] = true
			}
		}
	}
	return len(jobs)
}

// A queuePlace is a job's place in the queues of its hosts. It outlasts the loss of a host, and a job that restarts
// keeps its ticket.
type queuePlace struct {
	ticket          ticket
	since, reminded time.Time // zero unless the job waits; zero until the user has been told
}

// usagesOf returns what each host last said of other jobs.
func usagesOf(hosts []*pool.Host) []wire.Usage {
	usages := make([]wire.Usage, len(hosts))
	for i, h := range hosts {
		usages[i] = h.Description().Usage
	}
	return usages
}

// outerTicket returns the ticket of the job one of whose ranks started this process, or zero. The two share it: that job
// holds GPUs, so a waiter that needs those must not stand in this one's way.
func outerTicket(hosts []*pool.Host) ticket {
	for _, h := range hosts {
		found := h.Description()
		outer := outerRankOn(found.Machine)
		for _, claim := range found.Usage.Claims {
			if slices.Contains(outer.ancestors, claim.PID) {
				return ticket(claim.Ticket)
			}
		}
	}
	return 0
}

// wait takes or keeps the job's place on every host, and returns when it is worth planning again. busy is why it must wait.
func (l *claimLoop) wait(busy error) error {
	p, place := l.placer, &l.placer.queue
	needs, total, err := mapping.Needs(l.request, p.nodes(l.hosts))
	if err != nil {
		return err // it could never start, and would only hold up others
	}
	script, err := l.noteCode()
	if err != nil {
		return err
	}
	usages := usagesOf(l.hosts)
	if place.ticket == 0 {
		place.ticket = outerTicket(l.hosts).orNext(usages)
	}
	ahead := place.ticket.ahead(usages)
	// The first wait ends at once. So by the time that the user is told, every host has given the job its place.
	if place.since.IsZero() {
		place.since = time.Now()
	} else if time.Since(place.reminded) > waitReminder {
		p.emit(event.WaitingForCards{Cause: busy.Error(), Ahead: ahead, Script: script})
		place.reminded = time.Now()
	}
	for range 1 + ahead/waitersPerSecond {
		changed, err := l.renewPlace(needs, total)
		if changed || err != nil {
			return err
		}
	}
	return nil
}

// noteCode takes a snapshot of the job's code when it first waits, and names the script that must then stay as it is, if any.
// A restart has no need of that, since it is held to the code that the job started with.
func (l *claimLoop) noteCode() (script string, err error) {
	p := l.placer
	if p.CodeMayChange || p.job.AllowDifferentPrograms || l.request.Previous != nil {
		return "", nil
	}
	if p.codeBeforeWait == nil {
		if p.codeBeforeWait, err = p.Programs.TakeSnapshot(l.hosts); err != nil {
			return "", err
		}
	}
	return p.codeBeforeWait.Script, nil
}

// renewPlace sends each host a Wait, and returns when the first one answers.
func (l *claimLoop) renewPlace(needs []mapping.Need, total int) (changed bool, err error) {
	p := l.placer
	ctx, cancel := context.WithCancel(p.ctx)
	defer cancel()
	answers, errs := make([]wire.WaitResult, len(l.hosts)), make([]error, len(l.hosts))
	var asking sync.WaitGroup
	for i, h := range l.hosts {
		asking.Go(func() {
			question := wire.Wait{Ticket: int64(p.queue.ticket), GPUs: needs[i].GPUs, Count: needs[i].Count, Total: total}
			answers[i], errs[i] = pool.Ask[wire.WaitResult](ctx, h, question)
			if errors.Is(errs[i], context.Canceled) && p.ctx.Err() == nil {
				errs[i] = nil
			}
			cancel()
		})
	}
	asking.Wait()
	return slices.Contains(answers, wire.WaitResult{Changed: true}), hostset.FirstLost(p.ctx, l.hosts, errs)
}

// checkPlace sends the job to the end of the line if it was suspended while it waited.
func (l *claimLoop) checkPlace() {
	if slices.ContainsFunc(l.hosts, func(h *pool.Host) bool { return h.Description().Usage.LostPlace }) {
		l.placer.Hosts.Pool.Broadcast(wire.LeaveQueue{})
		l.placer.queue.ticket = 0
	}
}

// endWait gives up the job's place, if it has one, now that it holds its GPUs.
func (l *claimLoop) endWait() {
	p := l.placer
	if !p.queue.since.IsZero() {
		p.Hosts.Pool.Broadcast(wire.LeaveQueue{})
	}
	if !p.queue.reminded.IsZero() {
		p.emit(event.WaitEnded{Waited: time.Since(p.queue.since)})
	}
	p.queue = queuePlace{ticket: p.queue.ticket}
}
