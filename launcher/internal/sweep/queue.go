package sweep

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sort"
	"sync"
	"time"
)

const (
	// A shape's time is estimated from its latest keptDurations runs, once it has had leastDurations.
	keptDurations, leastDurations = 8, 3
	// A shape's margin is its duration divided by this.
	marginDivisor = 10
)

// A queue decides which task starts next, and where. It does no I/O.
//
// Tasks start in order. When the first does not fit, it reserves what it will get when the oldest runs have ended.
// A later task may pass it only on what it has not reserved, or if earlier runs show that the first will still start in time.
// Of those that may pass, the one with the most cards does, since smaller ones fit more gaps.
type queue struct {
	cluster *cluster
	waiting []*task // in order
	running []*run  // the oldest first
}

// A reservation is what the sweep will hold once the first task that waits has started.
type reservation struct {
	ledger
	task *task
	at   time.Time // zero if unknown
}

// put adds a task, or puts one back in its place.
func (q *queue) put(t *task) {
	at, present := slices.BinarySearchFunc(q.waiting, t, func(a, b *task) int { return cmp.Compare(a.index, b.index) })
	if !present {
		q.waiting = slices.Insert(q.waiting, at, t)
	}
}

func (q *queue) remove(t *task) {
	q.waiting = slices.DeleteFunc(q.waiting, func(other *task) bool { return other == t })
}

// next returns the task to start and its spot. If none can start, it returns the first one that waits for room, and no spot.
// It passes over tasks whose shapes have a problem.
func (q *queue) next(now time.Time) (*task, *spot) {
	c := q.cluster
	var first, passing *task
	var at *spot
	reserve := sync.OnceValue(func() *reservation { return q.reserve(first) })
	unplaced := map[*shape]bool{}
	for _, t := range q.waiting {
		if unplaced[t.shape] || c.measure(t.shape) != nil || passing != nil && t.shape.gpus <= passing.shape.gpus {
			continue
		}
		found := c.place(t.shape, view{ledgers: []ledger{c.held}, unfit: t.unfit})
		if found != nil && first == nil {
			return t, found
		}
		if found != nil {
			found = q.pass(t, found, reserve(), now)
		}
		if found != nil {
			passing, at = t, found
		} else {
			first, unplaced[t.shape] = cmp.Or(first, t), len(t.unfit) == 0
		}
	}
	return cmp.Or(passing, first), at
}

// pass returns a spot at which a task may pass the first one, or nil. found is where it would go if it were the first.
func (q *queue) pass(t *task, found *spot, reserved *reservation, now time.Time) *spot {
	c := q.cluster
	v := view{ledgers: []ledger{c.held}, unfit: t.unfit}
	if growing := q.growingGaps(t.shape, now); len(growing) > 0 {
		v.unfit = append(growing, t.unfit...)
		found = c.place(t.shape, v)
	}
	if found == nil || t.shape.endsBy(reserved.at, now) || q.leavesRoom(reserved, t.shape, found.share, now) {
		return found
	}
	v.ledgers = append(v.ledgers, reserved.ledger)
	return c.place(t.shape, v)
}

// growingGaps returns the hosts on which a run is about to leave its cards. A task of a shape that took the cards beside
// them would split the gap, and so use up the small tasks, which alone can fill the gaps that do not grow.
func (q *queue) growingGaps(s *shape, now time.Time) (hosts []*host) {
	for _, r := range q.running {
		end, known := r.latestEnd()
		if known && s.gpus > 0 && end.Sub(now).Abs() < min(s.margin(), r.task.shape.margin()) {
			hosts = slices.AppendSeq(hosts, maps.Keys(r.ranks))
		}
	}
	return hosts
}

// leavesRoom reports whether the first task is likely to find other cards in time, if a task of a shape takes a share.
func (q *queue) leavesRoom(reserved *reservation, s *shape, taken share, now time.Time) bool {
	latest := reserved.at.Add(s.margin())
	if !now.Before(latest) {
		return false
	}
	then := q.cluster.held.clone()
	then.add(taken)
	for _, r := range q.running {
		if end, known := r.latestEnd(); known && end.After(now) && end.Before(latest) {
			then.remove(r.share)
		}
	}
	return q.cluster.place(reserved.task.shape, view{ledgers: []ledger{then}, unfit: reserved.task.unfit}) != nil
}

// shouldWait reports whether a task that does not fit should join the line of jobs that wait for others' cards.
// The sweep has only one place in that line, so that its colleagues get their turns.
func (q *queue) shouldWait(t *task) bool {
	if t.shape.gpus == 0 || slices.ContainsFunc(q.waiting, func(t *task) bool { return t.waiter != nil }) {
		return false
	}
	if t.shape.refusesBusy() && len(q.running) > 0 { // the sweep's own tasks may yet leave it enough
		return false
	}
	return q.cluster.place(t.shape, view{ledgers: []ledger{q.cluster.held}, unfit: t.unfit, ignoreOthers: true}) != nil
}

// awaitsUnknownHosts returns an error if a task waits only because hosts that could not be reached may have GPUs.
func (q *queue) awaitsUnknownHosts() error {
	for _, t := range q.waiting {
		if errors.Is(t.shape.problem, errUnknownHosts) {
			return t.shape.problem
		}
	}
	return nil
}

// reserve finds the fewest of the oldest runs that must end before a task fits. If it needs cards that others have, it
// reserves as if they were gone, and the time is unknown.
func (q *queue) reserve(t *task) *reservation {
	c := q.cluster
	for _, ignoreOthers := range []bool{false, true} {
		after := func(ended int) (ledger, *spot) {
			l := c.held.clone()
			for _, r := range q.running[:ended] {
				l.remove(r.share)
			}
			return l, c.place(t.shape, view{ledgers: []ledger{l}, unfit: t.unfit, ignoreOthers: ignoreOthers})
		}
		ended := sort.Search(len(q.running)+1, func(n int) bool {
			_, found := after(n)
			return found != nil
		})
		if ended > len(q.running) {
			continue
		}
		l, found := after(ended)
		l.add(found.share)
		if t.expected.IsZero() && !ignoreOthers { // it is set only once, so that those who pass cannot put it off bit by bit
			t.expected = earliestEnd(q.running[:ended])
		}
		return &reservation{ledger: l, task: t, at: t.expected}
	}
	return &reservation{ledger: c.held, task: t}
}

// earliestEnd returns the earliest time by which all of some runs are likely to have ended, or zero if that is unknown.
func earliestEnd(runs []*run) (end time.Time) {
	for _, r := range runs {
		durations := r.task.shape.durations
		if len(durations) < leastDurations {
			return time.Time{}
		}
		if own := r.began.Add(slices.Min(durations)); own.After(end) {
			end = own
		}
	}
	return end
}

// endsBy reports whether a run that starts now is likely to have ended by a time, or very soon after it.
func (s *shape) endsBy(at, now time.Time) bool {
	if len(s.durations) < leastDurations {
		return false
	}
	return now.Add(slices.Max(s.durations) - s.margin()).Before(at)
}

// margin returns how long a task of a shape may wait, or make the first one wait, so that the cards are used better.
// It is 0 until the shape's time is known.
func (s *shape) margin() time.Duration {
	if len(s.durations) < leastDurations {
		return 0
	}
	return slices.Max(s.durations) / marginDivisor
}

// latestEnd returns the time by which a run is likely to have ended.
func (r *run) latestEnd() (end time.Time, known bool) {
	durations := r.task.shape.durations
	if len(durations) < leastDurations {
		return time.Time{}, false
	}
	return r.began.Add(slices.Max(durations)), true
}

func (s *shape) addDuration(d time.Duration) {
	s.durations = append(s.durations[max(len(s.durations)+1-keptDurations, 0):], d)
}
