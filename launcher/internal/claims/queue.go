package claims

import (
	"slices"
	"time"
)

// lease is how long a place counts after its last renewal. A stopped process keeps its sockets, so its place must lapse.
// It spans several renewals, so that no later job gets ahead of one whose launcher is held up for a moment.
const lease = 6 * time.Second

// MaxTicket is the highest ticket. It leaves room to add one.
const MaxTicket = 1 << 62

// A Need is what a waiting job asks of one host.
type Need struct {
	// Ticket orders the waiters. A job has the same one on all of its hosts, so no two jobs can each wait for the other.
	Ticket int64
	GPUs   []GPUKey // those that it could use
	Count  int      // the most of them that it could use at once
	Total  int      // how many it needs on all of its hosts; only for display
}

// A Waiter is a job that has a place in the host's queue.
type Waiter struct {
	Job
	GPUs         []GPUKey
	Count, Total int // as in Need

	until time.Time
}

// Wait takes or renews the job's place in the queue, and reports whether the place is new.
func (h *Holder) Wait(need Need) (isNew bool, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	defer h.lockHost()()
	names, listener := h.names.ofPlace(need, h.place.since(), time.Now().Add(lease))
	isNew = listener != h.place.listenerName
	if err := h.place.replace(names, listener); err != nil {
		h.place.close()
		return false, err
	}
	return isNew, nil
}

// Leave gives up the job's place in the queue, and reports whether it had one.
func (h *Holder) Leave() (hadPlace bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	hadPlace = h.place.listener != nil
	h.place.close()
	return hadPlace
}

// NextTicket returns a ticket that comes after those of all the jobs on the host, whatever the clocks say.
// The host's clock only orders jobs that have not met on a host yet, but may after a restart.
func (o Others) NextTicket(now time.Time) int64 {
	ticket := now.UnixMicro()
	for _, c := range o.Claims {
		ticket = max(ticket, c.Ticket+1)
	}
	for _, w := range o.Waiters {
		ticket = max(ticket, w.Ticket+1)
	}
	return min(ticket, MaxTicket)
}

// Reserve divides the unclaimed GPUs among the waiters, and returns the positions in gpus that each has reserved.
// Each waiter in turn takes as many as it could use, first the idle ones and then those that other programs are using.
// own are the positions that the caller's job has claimed.
//
// Nobody knows which host will have room first, so a waiter reserves on all of its hosts. What is left after it
// cannot make it start sooner, and so a later job that takes that does not delay it.
func (o Others) Reserve(gpus []string, own []int, busy func(position int) bool) [][]int {
	if len(o.Waiters) == 0 {
		return nil
	}
	var idle, inUse []int
	keys := make([]GPUKey, len(gpus))
	for position, name := range gpus {
		keys[position] = KeyOf(name)
		switch {
		case slices.Contains(own, position), slices.ContainsFunc(o.Claims, func(c Claim) bool { return slices.Contains(c.GPUs, name) }):
		case busy(position):
			inUse = append(inUse, position)
		default:
			idle = append(idle, position)
		}
	}
	left, reserved := append(idle, inUse...), make([][]int, len(o.Waiters))
	for i, w := range o.Waiters {
		if len(left) == 0 {
			break
		}
		suits := func(key GPUKey) bool { return slices.Contains(w.GPUs, key) }
		// An earlier waiter may start on this one's GPUs instead of its own. If those do not suit this one, it needs more in reserve.
		count := w.Count
		for j, positions := range reserved[:i] {
			for _, position := range positions {
				if !suits(keys[position]) && slices.ContainsFunc(o.Waiters[j].GPUs, suits) {
					count++
				}
			}
		}
		for _, position := range left {
			if len(reserved[i]) < count && suits(keys[position]) {
				reserved[i] = append(reserved[i], position)
			}
		}
		left = slices.DeleteFunc(left, func(position int) bool { return slices.Contains(reserved[i], position) })
	}
	return reserved
}

// NextInLine returns the waiters for which the host may have an idle GPU. They are the ones to notify when a job has
// released GPUs or left the queue. There are no more of them than GPUs, however long the queue is.
func (o Others) NextInLine(gpus []string, own []int) (next []Waiter) {
	for i, reserved := range o.Reserve(gpus, own, func(int) bool { return false }) {
		if len(reserved) > 0 {
			next = append(next, o.Waiters[i])
		}
	}
	return next
}
