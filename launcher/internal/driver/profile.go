package driver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/profile"
	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare"
	"github.com/gorun-hpc/gorun/launcher/internal/timeline"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// clockRounds is how many round trips go into a reading of a host's clock. The quickest ones give the tightest bounds.
	clockRounds = 8
	// profileTimeout is how long hosts get to send their calls.
	profileTimeout = 30 * time.Second
)

// A profiler gathers the calls of the ranks that a job's last attempt began with. The loop's goroutine owns it.
// Without Job.Profile it is nil.
type profiler struct {
	file  userfile.Result
	step  int
	hosts map[*pool.Host]<-chan timeline.ClockOffset // the step's, and their clocks at its start
}

// traceStart matches the beginning of what timeline.WriteTrace writes.
const traceStart = `^\{"displayTimeUnit":"ns","traceEvents":\[\n`

// newProfiler makes sure that the file can be written, before the job takes its time.
func newProfiler(s *Session) (*profiler, error) {
	path := s.Job.Profile
	if path == "" {
		return nil, nil
	}
	file, err := userfile.Reserve(s.Ctx, path, userfile.Kind{Name: "trace", Start: regexp.MustCompile(traceStart)})
	if err != nil {
		return nil, prepare.FileFailure(s.Ctx, wire.StatusUsage, "--profile "+path, err)
	}
	return &profiler{file: file}, nil
}

// noteSent sees each message to a host. When one starts an attempt, it has the host's clock read.
func (p *profiler) noteSent(ctx context.Context, h *pool.Host, step int, message wire.ToAgent) {
	if start, starts := message.(wire.Start); p == nil || !starts || start.Spawned != nil {
		return
	}
	if step != p.step || p.hosts == nil {
		p.step, p.hosts = step, map[*pool.Host]<-chan timeline.ClockOffset{}
	}
	first := make(chan timeline.ClockOffset, 1)
	p.hosts[h] = first
	go func() {
		reading, _ := readClock(ctx, h) // without it, drift is not allowed for
		first <- reading
	}()
}

func readClock(ctx context.Context, h *pool.Host) (timeline.ClockOffset, error) {
	reading := timeline.NewClockOffset()
	for range clockRounds {
		before := profile.Now()
		clock, err := pool.Ask[wire.Clock](ctx, h, wire.ReadClock{})
		if err != nil {
			return timeline.ClockOffset{}, err
		}
		reading.AddRoundTrip(before, clock.Now, profile.Now())
	}
	return reading, nil
}

// finish writes the trace and prints the summary, however the job has ended.
func (p *profiler) finish(s *Session) error {
	if p == nil {
		return nil
	}
	hosts := p.gather(s)
	if err := p.file.Write(s.Ctx, func(w io.Writer) error { return timeline.WriteTrace(w, hosts) }); err != nil {
		return prepare.FileFailure(s.Ctx, wire.StatusFailed, "cannot write the profile to "+s.Job.Profile, err)
	}
	if len(p.hosts) > 0 {
		s.Out.Emit(event.ProfileWritten{File: s.Job.Profile, Summary: timeline.Summarize(hosts)})
	}
	return nil
}

func (p *profiler) gather(s *Session) []timeline.Host {
	late := fmt.Errorf("it did not send them within %v", profileTimeout)
	ctx, cancel := jobclock.WithTimeoutCause(context.Background(), profileTimeout, late)
	defer cancel()
	asked := slices.SortedFunc(maps.Keys(p.hosts), func(a, b *pool.Host) int { return a.Number - b.Number })
	hosts := make([]timeline.Host, len(asked))
	// All clocks are read first, as the calls would hold up their round trips.
	var reading sync.WaitGroup
	for i, h := range asked {
		reading.Go(func() {
			hosts[i].Clock.Last, _ = readClock(ctx, h) // if this fails, so does the request for the calls below
			select {
			case hosts[i].Clock.First = <-p.hosts[h]:
			default:
			}
		})
	}
	reading.Wait()
	answers, errs := pool.AskAll[wire.Profile](ctx, asked, func(int) wire.ToAgent { return wire.ReadProfile{Step: p.step} })
	for i, answer := range answers {
		if errs[i] == nil && answer.Problem != "" {
			errs[i] = errors.New(answer.Problem)
		}
		if errs[i] != nil {
			s.Out.Emit(event.ProfileIncomplete{Host: asked[i].Name, Cause: errs[i].Error()})
		}
		hosts[i].Name, hosts[i].Host, hosts[i].Calls = asked[i].Name, answer.Host, answer.Calls
	}
	return slices.DeleteFunc(hosts, func(h timeline.Host) bool { return len(h.Ranks) == 0 })
}
