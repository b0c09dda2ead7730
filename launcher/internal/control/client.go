package control

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A Query says which running jobs to describe, and how.
type Query struct {
	// PID is the process id of the job's launcher. Zero means all of this user's jobs on this machine.
	PID int
	// Recorded says that PID comes from the record of a live job.
	Recorded bool
	// Stacks adds the ranks' stacks, with like ones merged.
	Stacks bool
	// Sample, if positive, watches the ranks for that long, and says how much each waits for others.
	Sample time.Duration
	// JSON writes one object, in place of tables.
	JSON bool
}

// WriteStatus asks the running jobs what their ranks are doing, and writes the answers. Finding no job is an error.
func WriteStatus(ctx context.Context, w io.Writer, query Query) error {
	sockets, err := findSockets(query.PID)
	if err != nil {
		return event.Failf(wire.StatusFailed, "looking for jobs: %w", err)
	}
	jobs := make([]*status, len(sockets))
	var asking sync.WaitGroup
	for i, socket := range sockets {
		asking.Go(func() { jobs[i] = ask(ctx, socket, question{Stacks: query.Stacks, Sample: query.Sample}) })
	}
	asking.Wait()
	if ctx.Err() != nil {
		return event.Failf(wire.StatusFailed, "no status was taken: %w", context.Cause(ctx))
	}
	jobs = slices.DeleteFunc(jobs, func(job *status) bool { return job == nil })
	if query.JSON {
		err = writeJSON(w, jobs)
	} else {
		_, err = io.WriteString(w, text.Join(jobs, "\n", func(job *status) string { return job.text(query.Stacks) }))
	}
	if len(jobs) > 0 {
		return err
	}
	which := "no job of yours is running"
	if query.PID != 0 {
		which = fmt.Sprintf("process %d is not a job of yours", query.PID)
	}
	if query.Recorded {
		return event.Failf(wire.StatusFailed, "that job has no ranks to show, as it is a sweep or has just ended; see `gorun logs`")
	}
	return event.Failf(wire.StatusFailed, "%s on this machine; run `gorun status` where the job's gorun runs", which)
}

// findSockets lists the sockets of a launcher's jobs, or those of all of this user's jobs if pid is 0.
func findSockets(pid int) ([]string, error) {
	table, err := os.ReadFile("/proc/net/unix")
	prefix := socketPrefix(pid)
	sockets := slices.DeleteFunc(strings.Fields(string(table)), func(field string) bool { return !strings.HasPrefix(field, prefix) })
	slices.Sort(sockets)
	return slices.Compact(sockets), err
}

// ask returns nil for a job that has just ended, and for a socket that another user has given such a name.
func ask(ctx context.Context, socket string, q question) *status {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil
	}
	defer conn.Close()
	pid, err := bootstrap.PeerProcess(conn.(*net.UnixConn))
	if err != nil {
		return nil
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(q.deadline())
	_ = json.NewEncoder(conn).Encode(q)
	answer, err := io.ReadAll(conn)
	if os.IsTimeout(err) {
		answer = fmt.Appendf(nil, "job %d does not answer: it is suspended, or is waiting for its output to be read", pid)
	}
	if len(answer) == 0 {
		return nil
	}
	var job status
	if err := json.Unmarshal(answer, &job); err != nil { // a job that an earlier release started answers in text
		return &status{PID: pid, State: stateUnknown, Explanation: strings.TrimSpace(string(answer))}
	}
	return &job
}
