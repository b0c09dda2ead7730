package pool

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const heartbeatTimeout = 30 * time.Second

// A pipeStream is the launcher's end of two pipes.
type pipeStream struct {
	*io.PipeReader
	*io.PipeWriter
	diagnostics string
}

func (s *pipeStream) CloseWrite() error   { return s.PipeWriter.Close() }
func (s *pipeStream) Close() error        { return errors.Join(s.PipeReader.Close(), s.PipeWriter.Close()) }
func (s *pipeStream) Diagnostics() string { return s.diagnostics }

// A fakeAgent is the far end of a host, through which a test sends and receives.
type fakeAgent struct {
	*wire.AgentEnd
	host     *Host
	stream   *pipeStream
	setup    wire.Setup
	received chan wire.Envelope[wire.ToAgent]
	exit     func()
}

// A fixture is a pool whose hosts are fakeAgents.
type fixture struct {
	pool      *Pool
	dialed    chan *fakeAgent
	shown     chan func() // marks an Output as written
	suspended atomic.Bool
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{dialed: make(chan *fakeAgent, 1), shown: make(chan func(), 100)}
	setup := &wire.Setup{}
	setup.HeartbeatTimeout = heartbeatTimeout
	f.pool = New(Options{
		Dial:           f.dial,
		Setup:          setup,
		ConnectTimeout: 10 * time.Second,
		Suspended:      func(time.Duration) bool { return f.suspended.Load() },
		Show:           func(_ int, _ wire.Output, done func()) { f.shown <- done },
	})
	t.Cleanup(f.pool.Close)
	return f
}

func (f *fixture) dial(context.Context, hostfile.Host) (Stream, bool, error) {
	agentReads, launcherWrites := io.Pipe()
	launcherReads, agentWrites := io.Pipe()
	a := &fakeAgent{
		AgentEnd: wire.NewAgentEnd(agentReads, agentWrites),
		stream:   &pipeStream{PipeReader: launcherReads, PipeWriter: launcherWrites},
		received: make(chan wire.Envelope[wire.ToAgent], 100),
		exit:     func() { _ = agentWrites.Close() },
	}
	a.KeepAlive(heartbeatTimeout, func() {})
	go func() {
		defer a.Close()
		defer a.exit()
		for {
			envelope, err := a.Receive()
			if err != nil {
				return
			}
			a.received <- envelope
		}
	}()
	f.dialed <- a
	return a.stream, false, nil
}

// add adds a host, and returns its agent once that has got Setup.
func (f *fixture) add(name string) *fakeAgent {
	f.pool.Add([]hostfile.Host{{Name: name}})
	a := <-f.dialed
	a.host, a.setup = f.pool.Find(hostfile.Host{Name: name}), (<-a.received).Message.(wire.Setup)
	return a
}

func (f *fixture) addReady(name string) *fakeAgent {
	a := f.add(name)
	a.Send(wire.Ready{Machine: []byte("null")})
	<-a.host.Settled()
	return a
}

// pending returns the messages that the agent has got, once nothing more can happen.
func (a *fakeAgent) pending() (messages []wire.ToAgent) {
	synctest.Wait()
	for len(a.received) > 0 {
		messages = append(messages, (<-a.received).Message)
	}
	return messages
}

func TestSilenceLosesAHostUnlessItIsSuspended(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		a := f.addReady("a")
		time.Sleep(5 * heartbeatTimeout)
		f.suspended.Store(true)
		a.Pause(true)
		time.Sleep(5 * heartbeatTimeout)
		if !a.host.Usable() {
			t.Fatalf("the host was given up: %v", a.host.Problem())
		}
		f.suspended.Store(false)
		began := time.Now()
		loss := (<-f.pool.Updates()).Loss
		if loss == nil || loss.Silence != heartbeatTimeout || loss.Clean || time.Since(began) > heartbeatTimeout || a.host.Usable() {
			t.Errorf("after %v of silence the loss is %+v", time.Since(began), loss)
		}
	})
}

func TestSlowGPUsExtendTheTimeToGetReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		began := time.Now()
		stuck, slow := f.add("stuck"), f.add("slow")
		slow.Send(wire.GPUsStarting{Limit: time.Minute})
		for _, c := range []struct {
			agent *fakeAgent
			want  time.Duration
		}{{stuck, 10 * time.Second}, {slow, 70 * time.Second}} {
			<-c.agent.host.Settled()
			if problem := c.agent.host.Problem(); time.Since(began) != c.want || !strings.Contains(problem.Text, "has not described") {
				t.Errorf("%v was given up after %v, want %v: %v", c.agent.host, time.Since(began), c.want, problem)
			}
		}
	})
}

func TestAnswersFindTheirQuestionsInAnyOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newFixture(t).addReady("a")
		go func() {
			first, second := <-a.received, <-a.received
			for _, question := range []wire.Envelope[wire.ToAgent]{second, first} {
				a.Answer(question, wire.FileHash{Hash: question.Message.(wire.ReadHash).File.Path})
			}
		}()
		paths := []string{"one", "two"}
		answers, errs := AskAll[wire.FileHash](t.Context(), []*Host{a.host, a.host}, func(i int) wire.ToAgent {
			return wire.ReadHash{File: wire.CodeFile{Path: paths[i]}}
		})
		if errors.Join(errs...) != nil || answers[0].Hash != "one" || answers[1].Hash != "two" {
			t.Errorf("got %v, %v", answers, errs)
		}
	})
}

func TestALostHostFailsItsQuestionsAndSaysWhetherItIsClean(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		a := f.addReady("a")
		go func() {
			<-a.received
			a.stream.diagnostics = "gorun's agent was killed" + wire.CleanedUp + "; exit status 1"
			a.exit()
		}()
		_, err := Ask[wire.Port](t.Context(), a.host, wire.FindPort{})
		want := "the connection ended: gorun's agent was killed" + wire.CleanedUp
		if loss := (<-f.pool.Updates()).Loss; err == nil || err.Error() != want || *loss != (Loss{Reason: want, Clean: true}) {
			t.Errorf("the question failed with %v, and the loss is %+v", err, loss)
		}
	})
}

func TestCreditReturnsOnlyOnceOutputIsWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		a := f.addReady("a")
		output := wire.Output{Data: make([]byte, a.setup.OutputWindow/16)}
		for range 4 {
			a.Send(output)
		}
		if got := a.pending(); got != nil {
			t.Fatalf("before any output was written, the agent got %v", got)
		}
		for range 4 {
			(<-f.shown)()
		}
		if got := a.pending(); len(got) != 1 || got[0] != (wire.Credit{Bytes: 4 * output.Cost()}) {
			t.Errorf("the agent got %v", got)
		}
	})
}

func TestHostsTakeTurnsWithLongLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		first, second, third := f.addReady("a"), f.addReady("b"), f.addReady("c")
		wantGrants := func(a *fakeAgent, want int, when string) {
			t.Helper()
			if got := a.pending(); len(got) != want {
				t.Fatalf("%s, %v got %v", when, a.host, got)
			}
		}
		request := wire.RequestLongCredit{Cost: longLineBudget}
		first.Send(request)
		wantGrants(first, 1, "with all the room free")
		second.Send(request)
		first.Send(wire.Output{Data: make([]byte, 1<<20)})
		wantGrants(second, 0, "before the first line was written")
		(<-f.shown)()
		wantGrants(second, 1, "after the first line was written")
		third.Send(request)
		second.exit()
		wantGrants(third, 1, "after the host that had the room was lost")
	})
}

func TestASharedLoginPassesOnASuspensionAndEndsAfterSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		logins := NewLogins(LoginOptions{Dial: f.dial, Suspended: f.pool.options.Suspended, HeartbeatTimeout: heartbeatTimeout})
		defer logins.Close()
		stream, _, err := logins.Dial(t.Context(), hostfile.Host{Name: "a"})
		if err != nil {
			t.Fatal(err)
		}
		relay := <-f.dialed
		resume := logins.Suspend(t.Context())
		resume()
		want := []wire.ToAgent{wire.Relay{HeartbeatTimeout: heartbeatTimeout}, wire.Suspend{}, wire.Resume{}}
		if got := relay.pending(); !slices.Equal(got, want) {
			t.Errorf("the relay got %v", got)
		}
		relay.Pause(true)
		_, err = stream.Read(make([]byte, 1))
		if !errors.Is(err, io.EOF) || !strings.HasPrefix(stream.Diagnostics(), "nothing was heard") {
			t.Errorf("the job's stream ended with %v: %s", err, stream.Diagnostics())
		}
	})
}
