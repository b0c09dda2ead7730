// Package claims lets the jobs on one host keep off each other's GPUs and CPUs.
//
// A claim is a few sockets whose abstract names say who holds what. Such a name has no owner, mode or file: any
// user can make one, all can list it, and the kernel removes it with its process. It is seen throughout one network
// namespace, whatever is mounted there. Claims are advisory: only gorun respects them.
//
// A job that waits for GPUs shows its place in the host's queue in the same way (queue.go).
package claims

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

// ScopeVariable names a variable that separates groups of jobs. Two jobs see each other's claims only if it has the
// same value for both.
const ScopeVariable = "GORUN_CLAIM_SCOPE"

// lockTimeout bounds the wait for another job to release the host's lock, since that job may have been stopped.
const lockTimeout = 250 * time.Millisecond

// A Job is another job's agent on this host. Any user can write any of this, so it is only fit to be shown and compared.
type Job struct {
	ID       string // the same on all of the job's hosts
	UID, PID int
	Name     string    // printable; it may be empty
	Since    time.Time // zero if it is unknown
	Ticket   int64     // lower ones came earlier; 0 if it is unknown

	listenerName string // the socket on which it is notified, if it has one
}

// A Claim is what one process holds for its job.
type Claim struct {
	Job
	GPUs []string // as GPUName gives them
	CPUs topology.CPUSet
}

// Others are the other jobs on a host.
type Others struct {
	Claims  []Claim
	Waiters []Waiter // the first in line comes first
}

// A Holder makes one job's claim on this host, and keeps its place in the queue.
type Holder struct {
	names names

	mu           sync.Mutex
	seen         []Claim // the latest answer of Refresh
	claim, place socketSet
}

// NewHolder returns a holder that has no claim yet. Holders with the same job do not see each other; name is shown to others.
// While the claim has borrowed CPUs, onOtherClaim is called whenever another job may have claimed them.
// While the job waits, onWake is called whenever another job may have left GPUs to it.
func NewHolder(scope, job, name string, onOtherClaim, onWake func()) *Holder {
	return &Holder{names: newNames(scope, job, name), claim: socketSet{onNotice: onOtherClaim}, place: socketSet{onNotice: onWake}}
}

// Refresh lists the other jobs, and remembers their claims for Take to check against.
func (h *Holder) Refresh() (Others, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	defer h.lockHost()()
	others, err := h.names.others()
	h.seen = others.Claims
	return others, err
}

// Others lists the other jobs, without changing what Take checks against.
func (h *Holder) Others() (Others, error) { return h.names.others() }

// A Request is all that a job wants to hold.
type Request struct {
	GPUs []string
	CPUs topology.CPUSet
	// Borrows says that the job also runs on CPUs that it does not claim.
	Borrows bool
	// Force takes the claim whatever others hold.
	Force bool
	// Ticket is the job's, as in Need.
	Ticket int64
}

// Take replaces the job's claim. If another job has claimed part of it since the last Refresh, Take reports false
// and holds nothing. Of several jobs that want one thing and have not seen each other, at most one gets it.
func (h *Holder) Take(want Request) (taken bool, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	defer h.lockHost()()
	defer func() {
		if !taken {
			h.claim.close()
		}
	}()
	if len(want.GPUs) == 0 && want.CPUs.IsEmpty() {
		h.claim.close()
		return true, nil
	}
	listener := ""
	if want.Borrows {
		listener = h.names.claimListener()
	}
	if err := h.claim.replace(h.names.ofClaim(want, h.claim.since()), listener); err != nil {
		return false, fmt.Errorf("making a socket: %w", err)
	}
	// Each job lists the others after it has announced its own claim. So even two that did not get the lock cannot both miss the other.
	others, err := h.names.others()
	if err != nil || h.lostRace(want, others.Claims) {
		return false, err
	}
	if !want.CPUs.IsEmpty() {
		for _, other := range others.Claims {
			other.Notify()
		}
	}
	if want.Borrows && len(others.Claims) > 0 { // they may have come since the last Refresh
		h.claim.onNotice()
	}
	return true, nil
}

// Release ends the job's claim, as the end of the process does.
func (h *Holder) Release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.claim.close()
}

// lostRace reports whether some of what is wanted has more holders than it had at the last Refresh.
func (h *Holder) lostRace(want Request, others []Claim) bool {
	holders := func(claims []Claim, gpu string) (n int) {
		for _, c := range claims {
			if slices.Contains(c.GPUs, gpu) {
				n++
			}
		}
		return n
	}
	return !want.Force && (CPUsOf(others).Minus(CPUsOf(h.seen)).Overlaps(want.CPUs) ||
		slices.ContainsFunc(want.GPUs, func(gpu string) bool { return holders(others, gpu) > holders(h.seen, gpu) }))
}

// CPUsOf returns all the CPUs of some claims.
func CPUsOf(claims []Claim) (cpus topology.CPUSet) {
	for _, c := range claims {
		cpus = cpus.Union(c.CPUs)
	}
	return cpus
}

// lockHost keeps other jobs from listing or making claims until unlock is called, so that none sees half a claim. After
// lockTimeout it goes ahead without the lock.
func (h *Holder) lockHost() (unlock func()) {
	for giveUp := time.Now().Add(lockTimeout); time.Now().Before(giveUp); time.Sleep(time.Millisecond) {
		socket, err := bind(h.names.lock())
		if err == nil {
			return func() { _ = unix.Close(socket) }
		}
		if !errors.Is(err, unix.EADDRINUSE) {
			break
		}
	}
	return func() {}
}
