package launcher

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// The failure report quotes at most quotedLines of a rank's standard error, each of up to quotedWidth bytes.
const (
	quotedLines = 5
	quotedWidth = 300
)

// A failure is one thing that went wrong. The earliest is reported as the cause of the rest.
type failure struct {
	err    *Error
	host   *host // where it happened, or nil
	at     time.Time
	stderr []byte
	final  bool // another attempt would be pointless
	own    bool // it is a signal or the like, which no host can have caused
}

func (f failure) headline() string {
	line, _, _ := strings.Cut(f.err.Error(), "\n")
	return line
}

// failureOf returns a failure that is the launcher's own.
func failureOf(err *Error) failure { return failure{err: err, at: time.Now(), final: true, own: true} }

// hang returns the failure of a job that can never finish.
func hang(format string, args ...any) failure {
	return failure{err: failf(wire.StatusFailed, format, args...), at: time.Now()}
}

func hostFailure(h *host, reason string, at time.Time) failure {
	err := failf(wire.StatusHost, "host %v was lost: %s", h, reason)
	err.Host = h.Name
	return failure{err: err, host: h, at: at, final: true}
}

func (t *attempt) rankFailure(e event, rank, exitStatus int, what string, stderr []byte) failure {
	err := failf(exitStatus, "%s %s", t.rankName(rank), what)
	err.Rank, err.Host = rank, e.host.Name
	return failure{err: err, host: e.host, at: e.at, stderr: stderr}
}

// rankName names a rank with its host and GPUs, and its program if the job has several.
func (s *session) rankName(rank int) string {
	planned := s.plan.Ranks[rank]
	var details []string
	if len(s.job.Programs) > 1 {
		details = append(details, s.job.Programs[planned.Program].Args[0])
	}
	for _, gpu := range planned.GPUs {
		details = append(details, strings.TrimSuffix("GPU "+strconv.Itoa(gpu.Index)+", "+gpu.UUID, ", "))
	}
	name := fmt.Sprintf("rank %d on %v", rank, s.hostOf(rank))
	if len(details) > 0 {
		name += " (" + strings.Join(details, "; ") + ")"
	}
	return name
}

func (t *attempt) exitFailure(e event) failure {
	exitStatus, what := wire.ShellStatus(e.Exit.Status), wire.DescribeExit(e.Exit.Status)
	switch {
	case exitStatus == 0:
		exitStatus = wire.StatusFailed
		what += " without calling " + e.Exit.Unfinished + ", so other ranks could wait for it for ever; call that before exiting"
	case e.Exit.OutOfMemory:
		what += ", probably by the kernel's out-of-memory killer; use less memory, or fewer ranks on a host"
	}
	return t.rankFailure(e, e.Exit.Rank, exitStatus, what, e.Exit.Stderr)
}

func (t *attempt) abortFailure(e event) failure {
	abort := e.Abort
	f := failure{err: failf(abort.Status, "%v: %s", e.host, abort.Text), host: e.host, at: e.at}
	if f.err.Host = e.host.Name; abort.Rank >= 0 {
		f = t.rankFailure(e, abort.Rank, abort.Status, abort.Text, abort.Stderr)
	}
	f.final = abort.Final || abort.Status == 0
	return f
}

// blames reports whether the host itself has been reported as failed.
func (t *attempt) blames(h *host) bool {
	return slices.ContainsFunc(t.failures, func(f failure) bool { return f.host == h && f.err.Rank < 0 && f.err.Status == wire.StatusHost })
}

// backdate corrects when a host's first failure happened, in case the news of it was held up on the way.
func (t *attempt) backdate(e event) {
	if i := slices.IndexFunc(t.failures, func(f failure) bool { return f.host == e.host }); i >= 0 {
		if at := e.at.Add(-e.Stopping.Age); at.Before(t.failures[i].at) {
			t.failures[i].at = at
		}
	}
}

func (t *attempt) firstFailure() failure {
	first := slices.MinFunc(t.failures, func(a, b failure) int { return a.at.Compare(b.at) })
	// A process closes its sockets before it has ended, and releasing a GPU can take seconds. So the
	// ranks that notice a crash may be seen to end first.
	if first.endedBy(syscall.SIGABRT, syscall.SIGPIPE) || first.err.Rank >= 0 && first.err.Status == wire.StatusFailed {
		for _, f := range t.failures {
			if f.endedBy(syscall.SIGKILL, syscall.SIGSEGV, syscall.SIGBUS, syscall.SIGILL, syscall.SIGFPE) {
				return f
			}
		}
	}
	return first
}

func (f failure) endedBy(signals ...syscall.Signal) bool {
	return f.err.Rank >= 0 && slices.Contains(signals, syscall.Signal(f.err.Status-wire.StatusSignaled))
}

// report describes the first failure in full, and what followed in one line.
func (t *attempt) report() (err *Error, final bool) {
	if len(t.failures) == 0 {
		return nil, true
	}
	first := t.firstFailure()
	report := *first.err
	report.err = fmt.Errorf("%w%s%s", first.err.err, quote(first.stderr), t.aftermath(first))
	final = slices.ContainsFunc(t.failures, func(f failure) bool { return f.final }) ||
		slices.ContainsFunc(t.active, func(h *host) bool { return h.lost })
	return &report, final
}

func quote(stderr []byte) string {
	lines := slices.Collect(bytes.Lines(bytes.TrimSpace(stderr)))
	if len(lines) == 0 {
		return ""
	}
	var text strings.Builder
	text.WriteString("\n  its last lines on stderr:")
	for _, line := range lines[max(len(lines)-quotedLines, 0):] {
		line = bytes.TrimRight(line, "\r\n")
		line = line[bytes.LastIndexByte(line, '\r')+1:] // what a progress bar showed last
		text.WriteString("\n  | " + strings.ToValidUTF8(string(line[:min(len(line), quotedWidth)]), "?"))
	}
	return text.String()
}

func (t *attempt) aftermath(first failure) string {
	var ranks []int
	var hosts []*host
	failed := map[int]bool{first.err.Rank: true}
	for _, f := range t.failures {
		switch {
		case f.err.Rank >= 0 && !failed[f.err.Rank]:
			failed[f.err.Rank] = true
			ranks = append(ranks, f.err.Rank)
		case f.err.Rank < 0 && f.err.Status == wire.StatusHost && f.host != first.host:
			hosts = append(hosts, f.host)
		}
	}
	ended := 0
	for rank, exited := range t.exited {
		if t.started && !exited && !failed[rank] && !t.hostOf(rank).lost {
			ended++
		}
	}
	var followed []string
	if len(ranks) > 0 {
		followed = append(followed, rankList(ranks)+" failed too")
	}
	if len(hosts) > 0 {
		followed = append(followed, "gorun lost "+hostNames(hosts))
	}
	if ended > 0 {
		followed = append(followed, "gorun ended "+count(ended, "rank"))
	}
	if len(followed) == 0 {
		return ""
	}
	return "\n  then " + strings.Join(followed, ", and ")
}

func rankList(ranks []int) string {
	if len(ranks) == 1 {
		return "rank " + strconv.Itoa(ranks[0])
	}
	return "ranks " + status.Ranks(ranks)
}
