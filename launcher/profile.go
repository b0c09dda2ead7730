package launcher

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
	"github.com/gorun-hpc/gorun/launcher/internal/timeline"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// clockRounds is how many round trips go into a reading of a host's clock. The quickest decide.
	clockRounds = 8
	// profilePatience is how long hosts get to send their calls.
	profilePatience = 30 * time.Second
)

// A profiler gathers the calls of the ranks that a job's last attempt began with. The driver's goroutine owns it. Without Job.Profile it is nil.
type profiler struct {
	file  userfile.Result
	step  int
	hosts map[*pool.Host]<-chan timeline.ClockOffset // the step's, and their clocks at its start
}

// traceStart matches the beginning of what timeline.WriteTrace writes.
const traceStart = `^\{"displayTimeUnit":"ns","traceEvents":\[\n`

// newProfiler makes sure that the file can be written, before the job takes its time.
func (s *session) newProfiler() (*profiler, error) {
	path := s.job.Profile
	if path == "" {
		return nil, nil
	}
	file, err := userfile.Reserve(s.ctx, path, userfile.Kind{Name: "trace", Start: regexp.MustCompile(traceStart)})
	if err != nil {
		return nil, s.fileFailure(wire.StatusUsage, "--profile "+path, err)
	}
	return &profiler{file: file}, nil
}

// sent notes a message to a host.
func (p *profiler) sent(ctx context.Context, h *pool.Host, step int, message wire.ToAgent) {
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
func (p *profiler) finish(s *session) error {
	if p == nil {
		return nil
	}
	hosts := p.gather(s)
	if err := p.file.Write(s.ctx, func(w io.Writer) error { return timeline.WriteTrace(w, hosts) }); err != nil {
		return s.fileFailure(wire.StatusFailed, "cannot write the profile to "+s.job.Profile, err)
	}
	if len(p.hosts) > 0 {
		s.out.Emit(event.ProfileWritten{File: s.job.Profile, Summary: timeline.Summarize(hosts)})
	}
	return nil
}

func (p *profiler) gather(s *session) []timeline.Host {
	ctx, cancel := jobclock.WithTimeoutCause(context.Background(), profilePatience, fmt.Errorf("it did not send them within %v", profilePatience))
	defer cancel()
	asked := slices.SortedFunc(maps.Keys(p.hosts), func(a, b *pool.Host) int { return a.Number - b.Number })
	hosts := make([]timeline.Host, len(asked))
	// All clocks are read first, as the calls would hold up their round trips.
	var reading sync.WaitGroup
	for i, h := range asked {
		reading.Go(func() {
			hosts[i].Clock.Last, _ = readClock(ctx, h) // the next question fails too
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
			s.out.Notef("the profile lacks the calls of %s: %v", asked[i].Name, errs[i])
		}
		hosts[i].Name, hosts[i].Host, hosts[i].Calls = asked[i].Name, answer.Host, answer.Calls
	}
	return slices.DeleteFunc(hosts, func(h timeline.Host) bool { return len(h.Ranks) == 0 })
}
