package inprocess

import (
	"context"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/collective/internal/liveness"
	"github.com/gorun-hpc/gorun/collective/internal/wait"
	"github.com/gorun-hpc/gorun/internal/status"
)

// A test process has goroutines and timers that are not the job's, such as go test's own time limit. Only goroutines
// that descend from a rank are known to be the job's. Once all ranks are stuck, the others get this long to act.
const outsiderTimeout = 10 * time.Second

// checksPerRound is how many of the ranks' check intervals a round lasts, as under gorun.
const checksPerRound = status.PollInterval / status.CheckInterval

// A watch ends the job if its status pages prove that it can never finish.
type watch struct {
	job      *Job
	launcher *launcher
	deadline time.Time // after which the ranks' calls fail; zero if never
	monitor  *status.Monitor
	timers   liveness.Timers
	// rounds is a timerfd, because a Go timer would count as something that could act.
	rounds *os.File
}

func (j *Job) newWatch(ctx context.Context, l *launcher) (*watch, error) {
	hosts := make([]string, len(j.HostOf))
	for rank, host := range j.HostOf {
		hosts[rank] = hostName(host)
	}
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("creating a timer: %w", err)
	}
	interval := unix.NsecToTimespec(int64(checksPerRound * j.Config.CheckInterval))
	_ = unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Interval: interval, Value: interval}, nil) // fails only for bad arguments
	w := &watch{job: j, launcher: l, monitor: status.NewMonitor(hosts), rounds: os.NewFile(uintptr(fd), "timer")}
	w.deadline, _ = ctx.Deadline()
	return w, nil
}

// run returns once rounds is closed. The ranks must be children of its goroutine.
func (w *watch) run() {
	for page := make([]byte, status.PageSize); ; {
		if _, err := w.rounds.Read(page[:8]); err != nil {
			return
		}
		// A round counts only if nothing could act before its pages were read.
		since, stuck := w.monitor.Stuck()
		uncertain := !stuck || w.couldAct(since)
		w.observe(page)
		if uncertain {
			w.monitor.DiscardEvidence()
		}
		if err := w.monitor.Judge(); err != nil {
			w.launcher.fail(err)
		} else if w.job.Warn != nil {
			if stall := w.monitor.Stall(time.Now(), w.job.StallWarning); stall != "" {
				w.job.Warn(fmt.Sprintf("no progress for %v: %s", w.job.StallWarning, stall))
			}
		}
	}
}

func (w *watch) observe(page []byte) {
	round := w.monitor.NextRound()
	for rank, link := range w.launcher.ranks {
		w.monitor.SetPhase(rank, status.Joined)
		if link.left.Load() {
			w.monitor.SetPhase(rank, status.Left)
		}
		if _, err := link.status.ReadAt(page, link.page*status.PageSize); err == nil {
			w.monitor.Observe(rank, round, status.Read(page), time.Now())
		}
	}
}

// couldAct reports whether a goroutine or a timer might yet free ranks that have been stuck since the given time.
func (w *watch) couldAct(since time.Time) bool {
	grace := time.Until(since.Add(outsiderTimeout))
	if !w.deadline.IsZero() {
		grace = min(grace, time.Until(w.deadline)-10*time.Millisecond) // the deadline's own timer cannot free a rank
	}
	// A timer may fire between the two questions, so one of them is asked again.
	return grace > 0 && w.timers.Due(grace) || anyActive(grace > 0) || grace > 0 && w.timers.Due(grace)
}

// anyActive reports whether a goroutine that descends from the caller could act. With includeOutsiders, any goroutine counts.
func anyActive(includeOutsiders bool) bool {
	all := liveness.Goroutines()
	parents := make(map[uint64]uint64, len(all))
	for _, g := range all {
		parents[g.ID] = g.Parent
	}
	for _, g := range all {
		// A sleeping wait is woken now and then to check its condition. Its status page says whether it can go on.
		if !g.Active || wait.IsAsleep(&g) || g.IsIn((*watch).run) {
			continue
		}
		ancestor := g.ID
		for ancestor != 0 && ancestor != all[0].ID {
			ancestor = parents[ancestor]
		}
		if includeOutsiders || ancestor != 0 {
			return true
		}
	}
	return false
}
