package inprocess_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/collective/internal/inprocess"
	"github.com/gorun-hpc/gorun/internal/rig/memnet"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

var (
	firstSeed = flag.Uint64("first-seed", 1, "of the random programs")
	programs  = flag.Uint64("programs", 20, "how many random programs to run")
)

const (
	// look makes a verdict take about 20 ms.
	look = time.Millisecond
	// pause is long enough for a false one.
	pause = 40 * look
	// large is a count that waits for its receive.
	large       = 5000
	listenerTag = 1000
)

// A rankState is what the goroutines of a rank share.
type rankState struct {
	comms    [3]*collective.Comm // the job's, a duplicate, and the ranks of the same parity
	timers   []chan error        // by the number of their event
	handoffs []chan struct{}     // likewise
}

// A step is one goroutine's part in an event.
type step struct {
	rank, goroutine int
	do              func(*rankState) error
	// missed matches a report that shows who has left this step out. It is nil if no rank would notice.
	missed func(report string) bool
}

// A program is correct because every goroutine takes its steps in the one order of the events.
type program struct {
	*rand.Rand
	hostOf             []int
	goroutines, events int
	steps              []step
}

func generate(seed uint64) *program {
	p := &program{Rand: rand.New(rand.NewPCG(seed, 0))}
	for rank := range 2 + p.IntN(3) {
		p.hostOf = append(p.hostOf, p.IntN(slices.Max(append(p.hostOf[:rank:rank], -1))+2))
	}
	p.goroutines = 1 + p.IntN(3)
	for rank := range p.hostOf {
		if p.IntN(3) == 0 {
			p.addListener(rank)
		}
	}
	count := 3 + p.IntN(8)
	slow := p.IntN(count)
	for ; p.events < count; p.events++ {
		switch kind := p.IntN(6); {
		case p.events == slow && kind < 4:
			p.addMessage(true)
		case p.events == slow:
			p.addDelay()
		case kind < 3:
			p.addMessage(false)
		case kind < 5:
			p.addCollective()
		default:
			p.addHandoff()
		}
	}
	p.addCollective() // so that there is always a call to remove
	return p
}

func (p *program) add(rank int, do func(*rankState) error, missed func(string) bool) {
	p.steps = append(p.steps, step{rank, p.IntN(p.goroutines), do, missed})
}

func (p *program) addListener(rank int) {
	comm, from := p.IntN(2), p.IntN(len(p.hostOf)+1)-1
	p.add(rank, func(s *rankState) error {
		go func() { _, _ = collective.Recv(s.comms[comm], []int64{0}, from, listenerTag) }() // until Close
		return nil
	}, nil)
}

func (p *program) addDelay() {
	computes := p.IntN(8) == 0
	p.add(p.IntN(len(p.hostOf)), func(*rankState) error {
		for start := time.Now(); computes && time.Since(start) < pause; {
			_ = rand.Uint64()
		}
		if !computes {
			time.Sleep(pause)
		}
		return nil
	}, nil)
}

func (p *program) addHandoff() {
	rank, event := p.IntN(len(p.hostOf)), p.events
	p.add(rank, func(s *rankState) error { close(s.handoffs[event]); return nil }, nil)
	p.add(rank, func(s *rankState) error { <-s.handoffs[event]; return nil }, nil)
}

// addMessage adds a send and its receive. If late, a timer or a deadline stands between the job and a deadlock.
func (p *program) addMessage(late bool) {
	size, tag, comm := len(p.hostOf), p.events, p.IntN(2)
	from, count := p.IntN(size), []int{1, large}[p.IntN(2)]
	to, source := (from+1+p.IntN(size-1))%size, []int{from, from, collective.AnySource}[p.IntN(3)]
	data := slices.Repeat([]int64{int64(tag)}, count)
	send := func(s *rankState) error { return collective.Send(s.comms[comm], data, to, tag) }
	isend := func(s *rankState) error { return wait(collective.Isend(s.comms[comm], data, to, tag)) }
	sends := []func(*rankState) error{send, isend}
	if late {
		sends = []func(*rankState) error{
			func(s *rankState) error {
				s.timers[tag] = make(chan error, 1)
				time.AfterFunc(pause, func() { s.timers[tag] <- send(s) })
				return nil
			},
			func(s *rankState) error {
				<-time.After(pause)
				return send(s)
			},
			func(s *rankState) error {
				ctx, cancel := context.WithTimeout(context.Background(), pause)
				defer cancel()
				never, _ := collective.Irecv(s.comms[comm], []int64{0}, to, listenerTag)
				if _, err := never.WaitContext(ctx); !errors.Is(err, context.DeadlineExceeded) || !never.Cancel() {
					return cmp.Or(err, errors.New("a message that nobody sent has arrived"))
				}
				return isend(s)
			},
		}
	}
	sender := "any rank"
	if source == from {
		sender = fmt.Sprint("rank ", from)
	}
	p.add(from, sends[p.IntN(len(sends))], waitsIn(to, fmt.Sprintf("from %s, tag %d)", sender, tag)))

	var missed func(string) bool
	if count == large {
		missed = waitsIn(from, fmt.Sprintf("to rank %d, tag %d)", to, tag))
	}
	manner := p.IntN(4)
	p.add(to, func(s *rankState) error {
		got := make([]int64, count)
		err := receive(s.comms[comm], got, source, tag, manner)
		if err == nil && !slices.Equal(got, data) {
			err = fmt.Errorf("message %d has changed", tag)
		}
		return err
	}, missed)
}

func receive(c *collective.Comm, buf []int64, from, tag, manner int) (err error) {
	switch manner {
	case 0:
		return wait(collective.Irecv(c, buf, from, tag))
	case 1:
		wanted, _ := collective.Irecv(c, buf, from, tag)
		other, _ := collective.Irecv(c, []int64{0}, collective.AnySource, listenerTag)
		defer other.Cancel()
		_, _, err = collective.WaitAny(nil, wanted, other)
		return err
	case 2:
		_, err = c.Probe(from, tag)
	}
	if err == nil {
		_, err = collective.Recv(c, buf, from, tag)
	}
	return err
}

func wait(r *collective.Request, err error) error {
	if err == nil {
		_, err = r.Wait()
	}
	return err
}

// addCollective gives a communicator's collectives to one goroutine, and each a count of its own.
func (p *program) addCollective() {
	comm, count, behind := p.IntN(3), len(p.steps)+1, p.IntN(3) == 0
	if len(p.hostOf) < 4 {
		comm %= 2
	}
	for rank := range p.hostOf {
		p.steps = append(p.steps, step{rank, comm % p.goroutines, func(s *rankState) (err error) {
			c, sum := s.comms[comm], slices.Repeat([]int{1}, count)
			if behind {
				err = wait(collective.Iallreduce(c, sum, sum, collective.Sum))
			} else {
				err = collective.Allreduce(c, sum, sum, collective.Sum)
			}
			if err == nil && sum[count-1] != c.Size() {
				err = fmt.Errorf("%d ranks sum to %d", c.Size(), sum[count-1])
			}
			return err
		}, func(report string) bool { return names(report, rank, `called|left the job|ha(?:s|ve) not entered`) }})
	}
}

func waitsIn(rank int, arguments string) func(string) bool {
	return func(report string) bool {
		return names(report, rank, `waits? in \w+ \([^()]*`+regexp.QuoteMeta(arguments))
	}
}

// names reports whether a rank is among the subjects of a predicate.
func names(report string, rank int, predicate string) bool {
	for _, clause := range regexp.MustCompile(`ranks? ([-,\d]+) on (?:host\d(?:, host\d)*|\d hosts) (?:`+predicate+`)`).FindAllStringSubmatch(report, -1) {
		for run := range strings.SplitSeq(clause[1], ",") {
			first, _ := strconv.Atoi(run[:1])
			last, _ := strconv.Atoi(run[len(run)-1:])
			if first <= rank && rank <= last {
				return true
			}
		}
	}
	return false
}

// run leaves out the step with the given index, if there is one.
func (p *program) run(ctx context.Context, without int) error {
	job := inprocess.Job{HostOf: p.hostOf, Config: core.DefaultConfig()}
	job.Config.CheckInterval, job.Config.Credit, job.Config.Network = look, 0, new(memnet.Fabric).Open
	return job.Run(ctx, func(inner *core.Comm) (err error) {
		c := (*collective.Comm)(inner)
		s := &rankState{timers: make([]chan error, p.events)}
		for range p.events {
			s.handoffs = append(s.handoffs, make(chan struct{}))
		}
		s.comms[0] = c
		if s.comms[1], err = c.Dup(); err != nil {
			return err
		}
		if s.comms[2], err = c.Split(c.Rank()%2, 0); err != nil {
			return err
		}
		var group errgroup.Group
		for goroutine := range p.goroutines {
			group.Go(func() (first error) {
				for i, step := range p.steps {
					if step.rank == c.Rank() && step.goroutine == goroutine && i != without {
						first = cmp.Or(first, step.do(s)) // and go on, as another goroutine may await a handoff
					}
				}
				return first
			})
		}
		err = group.Wait()
		for _, timer := range s.timers {
			if timer != nil {
				err = cmp.Or(err, <-timer)
			}
		}
		return err
	})
}

// Not parallel: the goroutines and timers of another test would hold off a verdict, even a false one.
func checkPrograms(t *testing.T, count uint64) {
	var deadlocks, mismatches, abridged int
	for seed := *firstSeed; seed < *firstSeed+count; seed++ {
		p := generate(seed)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		if err := p.run(ctx, -1); err != nil {
			t.Errorf("correct program %d: %v", seed, err)
		}
		without := p.IntN(len(p.steps))
		for p.steps[without].missed == nil {
			without = p.IntN(len(p.steps))
		}
		switch err, removed := p.run(ctx, without), p.steps[without]; {
		case errors.Is(err, collective.ErrMismatch) && removed.missed(err.Error()):
			mismatches++
		case errors.Is(err, collective.ErrDeadlock) && removed.missed(err.Error()):
			deadlocks++
		case errors.Is(err, collective.ErrDeadlock) && strings.Contains(err.Error(), "in other calls"):
			abridged++
		default:
			t.Errorf("program %d, without step %d of rank %d: %v", seed, without, removed.rank, err)
		}
		cancel()
	}
	t.Logf("with a call removed: %d deadlocks and %d mismatches name it; %d reports had too many calls to show it", deadlocks, mismatches, abridged)
}

func TestRandomPrograms(t *testing.T) { checkPrograms(t, *programs) }

func TestHeavyRandomPrograms(t *testing.T) {
	testenv.Heavy(t)
	checkPrograms(t, 150)
}
