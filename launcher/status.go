package launcher

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/stackmerge"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// statusPatience bounds one exchange with a running job.
const statusPatience = 2 * supervisor.InspectionTimeout

// A StatusQuery says which running jobs to describe.
type StatusQuery struct {
	// PID is the process id of the job's launcher. Zero means all of this user's jobs on this machine.
	PID int
	// Stacks adds the ranks' stacks, with like ones merged.
	Stacks bool
	// Sample, if positive, watches the ranks for that long, and says how much each waits for others.
	Sample time.Duration
	// JSON writes one object, in place of tables.
	JSON bool
}

type statusRequest struct {
	look  wire.Inspect
	reply chan supervisor.Answer
}

// statusSockets is how this user's jobs' abstract sockets begin. The launcher's process id follows.
func statusSockets() string { return "@gorun/job/" + strconv.Itoa(os.Geteuid()) + "/" }

// Status writes what each rank of the running jobs is doing. Finding no job is an error.
func Status(ctx context.Context, w io.Writer, query StatusQuery) error {
	table, err := os.ReadFile("/proc/net/unix")
	if err != nil {
		return failf(wire.StatusFailed, "looking for jobs: %w", err)
	}
	prefix := statusSockets()
	if query.PID != 0 {
		prefix += strconv.Itoa(query.PID) + "/"
	}
	sockets := slices.DeleteFunc(strings.Fields(string(table)), func(field string) bool { return !strings.HasPrefix(field, prefix) })
	slices.Sort(sockets)
	sockets = slices.Compact(sockets)
	reports := make([]string, len(sockets))
	var asking sync.WaitGroup
	for i, socket := range sockets {
		asking.Go(func() { reports[i] = askJob(ctx, socket, query) })
	}
	asking.Wait()
	if ctx.Err() != nil {
		return failf(wire.StatusFailed, "no status was taken: %w", context.Cause(ctx))
	}
	reports = slices.DeleteFunc(reports, func(report string) bool { return report == "" })
	if query.JSON {
		err = writeJobs(w, reports)
	} else {
		_, err = io.WriteString(w, strings.Join(reports, "\n"))
	}
	if len(reports) == 0 {
		which := "no job of yours is running"
		if query.PID != 0 {
			which = fmt.Sprintf("process %d is not a job of yours", query.PID)
		}
		return failf(wire.StatusFailed, "%s on this machine; run `gorun status` where the job's gorun runs", which)
	}
	return err
}

// jobJSON is one job of Status's JSON. Its State is starting, running or waiting, or else unknown.
type jobJSON struct {
	PID      int              `json:"pid"`
	State    string           `json:"state"`
	Programs []string         `json:"programs,omitempty"`
	Started  time.Time        `json:"started,omitzero"`
	Attempt  int              `json:"attempt"`
	Summary  string           `json:"summary,omitempty"`
	Behind   []int            `json:"behind,omitempty"` // the ranks that hold others up
	NCCL     []string         `json:"nccl,omitempty"`
	Sample   *sampleJSON      `json:"sample,omitempty"`
	Ranks    []event.RankJSON `json:"ranks"`
}

func (j jobJSON) String() string {
	var text bytes.Buffer
	if j.Ranks == nil {
		j.Ranks = []event.RankJSON{}
	}
	_ = writeJSON(&text, j) // it holds nothing that can fail
	return text.String()
}

func (j *jobJSON) addSnapshot(snapshot event.Snapshot) {
	j.Ranks, j.NCCL = snapshot.JSON(), snapshot.NCCL.Lines
	if snapshot.Stacks != nil {
		j.Behind = snapshot.Stacks.Behind()
	}
}

func writeJobs(w io.Writer, reports []string) error {
	jobs := make([]json.RawMessage, len(reports))
	for i, report := range reports {
		jobs[i] = json.RawMessage(report)
	}
	return writeJSON(w, map[string][]json.RawMessage{"jobs": jobs})
}

// askJob returns "" for a job that has just ended, and for a stranger's socket.
func askJob(ctx context.Context, socket string, query StatusQuery) string {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return ""
	}
	defer conn.Close()
	pid, err := bootstrap.PeerProcess(conn.(*net.UnixConn))
	if err != nil {
		return ""
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(statusPatience).Add(max(query.Sample, 0)))
	_ = json.NewEncoder(conn).Encode(query)
	report, err := io.ReadAll(conn)
	if os.IsTimeout(err) {
		report = fmt.Appendf(nil, "job %d does not answer: it is suspended, or is waiting for its output to be read\n", pid)
	}
	if query.JSON && len(report) > 0 && !json.Valid(report) { // an older gorun, too, answers in text
		return jobJSON{PID: pid, State: "unknown", Summary: strings.TrimSpace(string(report))}.String()
	}
	return string(report)
}

// serveStatus yields the requests of `gorun status` until stop is called. A job runs without it if it must.
func (s *session) serveStatus() (_ <-chan statusRequest, stop func()) {
	name := statusSockets() + strconv.Itoa(os.Getpid()) + "/" + rand.Text()[:8]
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: name})
	if err != nil {
		s.out.Notef("`gorun status` will not find this job: %v", err)
		return nil, func() {}
	}
	requests, stopped := make(chan statusRequest), make(chan struct{})
	var answering sync.WaitGroup
	answering.Go(func() {
		for {
			conn, err := listener.AcceptUnix()
			if err != nil {
				return
			}
			answering.Go(func() { s.answerStatus(conn, requests, stopped) })
		}
	})
	return requests, func() {
		_ = listener.Close()
		close(stopped)
		answered := make(chan struct{})
		go func() {
			answering.Wait()
			close(answered)
		}()
		select {
		case <-answered: // so that a sample outlives the job
		case <-time.After(supervisor.OutputTimeout):
		}
	}
}

func (s *session) answerStatus(conn *net.UnixConn, requests chan<- statusRequest, stopped <-chan struct{}) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(statusPatience))
	var query StatusQuery
	if _, err := bootstrap.PeerProcess(conn); err != nil || json.NewDecoder(conn).Decode(&query) != nil {
		return
	}
	_ = conn.SetDeadline(time.Now().Add(statusPatience).Add(max(query.Sample, 0)))
	request := statusRequest{reply: make(chan supervisor.Answer, 1)}
	if query.Stacks || query.Sample > 0 {
		request.look = wire.Inspect{Stacks: stack.Full, NCCL: query.Sample <= 0}
	}
	look := func() (supervisor.Answer, bool) {
		select {
		case requests <- request:
			return <-request.reply, true
		case <-stopped:
			return supervisor.Answer{}, false
		}
	}
	if query.Sample <= 0 {
		if answer, ok := look(); ok {
			_, _ = io.WriteString(conn, s.describe(query, answer, nil))
		}
		return
	}
	left := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		close(left)
	}()
	if answer, sample, ok := takeSample(query.Sample, look, left); ok {
		_, _ = io.WriteString(conn, s.describe(query, answer, sample))
	}
}

// describe says what the job is doing. sample may be nil.
func (s *session) describe(query StatusQuery, answer supervisor.Answer, sample *stackmerge.Sample) string {
	job := jobJSON{PID: os.Getpid(), Programs: s.job.programNames(), Started: s.began, Attempt: answer.Attempt}
	switch {
	case answer.Snapshot != nil:
		job.State, job.Summary = "running", answer.Snapshot.Lead()
	case !answer.Due.IsZero():
		job.State, job.Summary = "waiting", fmt.Sprintf("restart %d begins in %v", answer.Attempt, jobclock.Until(answer.Due).Round(time.Second))
	default:
		job.State, job.Summary = "starting", s.startProgress()
	}
	if query.JSON {
		if answer.Snapshot != nil {
			job.addSnapshot(*answer.Snapshot)
		}
		if sample != nil {
			job.addSample(sample)
		}
		return job.String()
	}
	heading := fmt.Sprintf("job %d: %s, started %v ago\n", job.PID, strings.Join(job.Programs, " : "), time.Since(s.began).Round(time.Second))
	switch {
	case answer.Snapshot == nil:
		return heading + job.State + ": " + job.Summary + "\n"
	case sample != nil && query.Stacks:
		return heading + sampleText(sample) + answer.Snapshot.Stacks.Text()
	case sample != nil:
		return heading + sampleText(sample)
	}
	return heading + answer.Snapshot.Text()
}
