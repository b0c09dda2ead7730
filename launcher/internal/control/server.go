package control

import (
	"crypto/rand"
	"encoding/json"
	"io"
	mathrand "math/rand/v2"
	"net"
	"os"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/record"
	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/stackmerge"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// samplePause is the mean time between a sample's inspections. It varies, so that they do not fall in step with the job.
const samplePause = 80 * time.Millisecond

// A Job is what a Server can say without asking the supervisor.
type Job struct {
	Name              string
	Programs, Command []string
	Started           time.Time

	// These are called from any goroutine.
	ID        func() string                                  // of its record, or ""
	State     func() (current record.State, waitsFor string) // waitsFor says why it lacks its GPUs
	Readiness func() event.Readiness
	// Summary is set by a job that has no supervisor, such as a sweep. It is then all that is said of the job.
	Summary func() string
}

// A Server answers gorun status for one job. It runs in the launcher, and each connection carries one question and one status.
type Server struct {
	job       Job
	listener  *net.UnixListener
	requests  chan supervisor.Query
	closed    chan struct{}
	answering sync.WaitGroup
}

// Listen starts a Server on an abstract socket, which clients find by the prefix of its name.
func Listen(job Job) (*Server, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socketPrefix(os.Getpid()) + rand.Text()[:8]})
	if err != nil {
		return nil, err
	}
	s := &Server{job: job, listener: listener, requests: make(chan supervisor.Query), closed: make(chan struct{})}
	s.answering.Go(func() {
		for {
			conn, err := listener.AcceptUnix()
			if err != nil {
				return
			}
			s.answering.Go(func() { s.answer(conn) })
		}
	})
	return s, nil
}

// Requests yields what only the supervisor can answer. Each must get one answer at its Reply, which does not block.
func (s *Server) Requests() <-chan supervisor.Query { return s.requests }

// Close takes no more clients. It waits briefly for answers that are under way, so that a sample survives the job's end.
func (s *Server) Close() {
	_ = s.listener.Close()
	close(s.closed)
	answered := make(chan struct{})
	go func() {
		s.answering.Wait()
		close(answered)
	}()
	select {
	case <-answered:
	case <-time.After(supervisor.OutputTimeout):
	}
}

func (s *Server) answer(conn *net.UnixConn) {
	defer conn.Close()
	// An abstract socket has no permissions, so this is what keeps other users out.
	if _, err := bootstrap.PeerProcess(conn); err != nil {
		return
	}
	var q question
	_ = conn.SetDeadline(q.deadline())
	if err := json.NewDecoder(conn).Decode(&q); err != nil {
		return
	}
	_ = conn.SetDeadline(q.deadline()) // again, because the question may ask for a sample, which takes longer
	var request wire.Inspect
	if q.Stacks || q.Sample > 0 {
		request = wire.Inspect{Stacks: stack.Full, NCCL: q.Sample <= 0}
	}
	if q.Sample <= 0 {
		request.Trace = wire.TraceRecords
	}
	answer, ok := s.inspect(request)
	if !ok {
		return
	}
	var counts *tally
	if q.Sample > 0 && answer.Snapshot != nil {
		answer, counts = s.takeSample(conn, request, answer, q.Sample)
	}
	_ = json.NewEncoder(conn).Encode(s.statusOf(answer, counts))
}

// inspect asks the supervisor, and reports false if the job has ended.
func (s *Server) inspect(request wire.Inspect) (supervisor.Answer, bool) {
	if s.job.Summary != nil {
		return supervisor.Answer{}, true
	}
	reply := make(chan supervisor.Answer, 1)
	select {
	case s.requests <- supervisor.Query{Inspect: request, Reply: reply}:
		return <-reply, true
	case <-s.closed:
		return supervisor.Answer{}, false
	}
}

// A tally counts where the ranks are, and how fast their GPUs run, over many inspections.
type tally struct {
	stackmerge.Sample
	clocks clockTally
}

func (t *tally) add(snapshot *event.Snapshot) {
	t.Add(*snapshot.Stacks)
	t.clocks.add(snapshot.Ranks)
}

// takeSample goes on inspecting the job after a first answer, and returns the last answer with the counts of all.
// It ends early if the attempt ends or the client leaves.
func (s *Server) takeSample(client io.Reader, request wire.Inspect, first supervisor.Answer, length time.Duration,
) (last supervisor.Answer, counts *tally) {
	clientLeft := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, client)
		close(clientLeft)
	}()
	last, counts = first, &tally{clocks: clockTally{}}
	counts.add(first.Snapshot)
	for end := time.Now().Add(length); time.Now().Before(end); {
		select {
		case <-time.After(mathrand.N(2 * samplePause)):
		case <-clientLeft:
			return last, counts
		}
		answer, ok := s.inspect(request)
		if !ok || answer.Snapshot == nil || answer.Attempt != first.Attempt {
			break
		}
		last = answer
		counts.add(answer.Snapshot)
	}
	return last, counts
}

// statusOf describes the job. counts is nil unless a sample was taken.
func (s *Server) statusOf(answer supervisor.Answer, counts *tally) status {
	job := status{
		PID: os.Getpid(), ID: s.job.ID(), Name: s.job.Name, Programs: s.job.Programs, Command: s.job.Command,
		Started: s.job.Started, Attempt: answer.Attempt,
	}
	current, waitsFor := s.job.State()
	switch {
	case s.job.Summary != nil:
		job.State, job.Explanation = current, s.job.Summary()
	case answer.Snapshot != nil && current == record.Stopping:
		job.State, job.Snapshot = record.Stopping, answer.Snapshot.Data()
	case answer.Snapshot != nil:
		job.State, job.Snapshot = record.Running, answer.Snapshot.Data()
	case !answer.Due.IsZero():
		job.State, job.RestartIn = record.Waiting, jobclock.Until(answer.Due)
	case current == record.Waiting && waitsFor != "":
		job.State, job.Explanation = record.Waiting, waitsFor
	case current == record.Stopping:
		job.State, job.Explanation = record.Stopping, "no rank is running"
	default:
		job.State, job.Readiness = record.Starting, s.job.Readiness()
	}
	if counts == nil {
		return job
	}
	job.Sample = &sample{
		Inspections: counts.Inspections, Stragglers: counts.Stragglers(), Sentence: counts.Sentence(), Table: counts.Table(),
		SlowGPUs: counts.clocks.slow(),
	}
	for i := range job.Snapshot.Ranks {
		if share, ok := counts.WaitingShare(i); ok {
			job.Snapshot.Ranks[i].Waiting = &share
		}
	}
	return job
}
