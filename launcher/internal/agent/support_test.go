package agent

import (
	"context"
	"crypto/rand"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/claims"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/remote"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// hangTimeout only turns a test that would hang into one that fails.
const hangTimeout = time.Minute

func TestMain(m *testing.M) {
	Serve()
	_ = os.Setenv(claims.ScopeVariable, rand.Text())
	_ = os.Unsetenv("SLURM_TASK_PID")
	os.Exit(m.Run())
}

type dialFunc = func(context.Context, hostfile.Host) (pool.Stream, bool, error)

// dialLocal starts this test program as an agent.
func dialLocal(t *testing.T) dialFunc {
	dialer, err := remote.NewDialer(remote.Options{Method: option.MethodLocal})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = dialer.Close() })
	return func(ctx context.Context, host hostfile.Host) (pool.Stream, bool, error) {
		conn, err := dialer.Dial(ctx, host)
		if err != nil {
			return nil, false, err
		}
		return conn, true, nil
	}
}

func neverSuspended(time.Duration) bool { return false }

// shareLogins returns a dialFunc whose jobs share logins, and the count of those.
func shareLogins(t *testing.T) (dialFunc, *atomic.Int32) {
	dial, count := dialLocal(t), new(atomic.Int32)
	logins := pool.NewLogins(pool.LoginOptions{
		Dial: func(ctx context.Context, host hostfile.Host) (pool.Stream, bool, error) {
			count.Add(1)
			return dial(ctx, host)
		},
		Suspended:        neverSuspended,
		HeartbeatTimeout: hangTimeout,
	})
	t.Cleanup(logins.Close)
	return logins.Dial, count
}

// A testJob is a shell script that runs as the one rank on one real agent.
type testJob struct {
	t      *testing.T
	pool   *pool.Pool
	host   *pool.Host
	output chan string
	steps  int
	close  func()
}

// setUp returns a job whose agent is ready. change may adjust its Setup.
func setUp(t *testing.T, dial dialFunc, script string, change ...func(*wire.Setup)) *testJob {
	t.Helper()
	setup := &wire.Setup{Programs: []wire.Program{{Args: []string{"sh", "-c", script}}}, Dir: "/", NoGPU: true, Claimant: rand.Text()}
	setup.Grace, setup.HeartbeatTimeout = hangTimeout, hangTimeout
	for _, apply := range change {
		apply(setup)
	}
	j := &testJob{t: t, output: make(chan string, 1000)}
	j.pool = pool.New(pool.Options{
		Dial:           dial,
		Setup:          setup,
		ConnectTimeout: hangTimeout,
		Suspended:      neverSuspended,
		Show: func(_ int, output wire.Output, done func()) {
			for line := range strings.Lines(string(output.Data)) {
				j.output <- strings.TrimSuffix(line, "\n")
			}
			done()
		},
	})
	j.close = sync.OnceFunc(j.pool.Close)
	t.Cleanup(j.close)
	j.pool.Add([]hostfile.Host{{Name: "node"}})
	j.host = j.pool.Hosts()[0]
	<-j.host.Settled()
	if !j.host.Usable() {
		t.Fatal(j.host.Problem().Text)
	}
	return j
}

func withEnv(entries ...string) func(*wire.Setup) {
	return func(setup *wire.Setup) { setup.Env = entries }
}

func (j *testJob) start() *testJob {
	j.steps++
	layout := wire.Layout{Job: rand.Text(), MPI: option.MPIAuto, Hosts: []string{"node", "absent"}, Attempt: j.steps - 1}
	layout.Place(0, 0, 1)
	layout.Place(0, 1, 1) // never started; the only rank of a job would have its unfinished lines sent after a delay
	j.host.Send(j.steps, wire.Start{Layout: layout.Pack(), Ranks: []wire.Rank{{Stdin: true}}})
	return j
}

func (j *testJob) input(text string) { j.host.Send(j.steps, wire.Input{Data: []byte(text)}) }

func (j *testJob) line() string {
	j.t.Helper()
	select {
	case line := <-j.output:
		return line
	case <-time.After(hangTimeout):
		j.t.Fatal("the rank printed nothing")
		return ""
	}
}

func (j *testJob) wantLine(want string) {
	j.t.Helper()
	if got := j.line(); got != want {
		j.t.Fatalf("the rank printed %.80q, want %.80q", got, want)
	}
}

// process returns the process whose id the rank prints next.
func (j *testJob) process() proctree.Process {
	j.t.Helper()
	line := j.line()
	pid, _ := strconv.Atoi(line)
	p, ok := proctree.Read(pid)
	if !ok {
		j.t.Fatalf("there is no process %q", line)
	}
	return p
}

func (j *testJob) update() pool.Update {
	j.t.Helper()
	select {
	case update := <-j.pool.Updates():
		return update
	case <-time.After(hangTimeout):
		j.t.Fatal("the agent sent nothing")
		return pool.Update{}
	}
}

// await skips the agent's messages up to one of a type.
func await[M wire.ToLauncher](j *testJob) M {
	j.t.Helper()
	for {
		update := j.update()
		if update.Loss != nil {
			j.t.Fatal(update.Loss.Reason)
		}
		if message, ok := update.Message.(M); ok {
			return message
		}
	}
}

func (j *testJob) awaitLoss() *pool.Loss {
	j.t.Helper()
	for {
		if loss := j.update().Loss; loss != nil {
			return loss
		}
	}
}

func (j *testJob) stop() {
	j.t.Helper()
	j.host.Send(0, wire.Stop{Reason: "the test is over"})
	await[wire.OutputDone](j)
}

func (j *testJob) claim(cpu int) {
	j.t.Helper()
	result, err := pool.Ask[wire.ClaimResult](j.t.Context(), j.host, wire.Claim{CPUs: []int{cpu}, Force: true})
	if err != nil || result != (wire.ClaimResult{}) {
		j.t.Fatalf("the claim failed: %+v, %v", result, err)
	}
}

// claimsOf returns the CPUs that this job sees an agent hold.
func (j *testJob) claimsOf(agent proctree.Process) (cpus []int) {
	j.t.Helper()
	usage, err := pool.Ask[wire.Usage](j.t.Context(), j.host, wire.QueryUsage{})
	if err != nil {
		j.t.Fatal(err)
	}
	for _, claim := range usage.Claims {
		if claim.PID == agent.PID {
			cpus = append(cpus, claim.CPUs...)
		}
	}
	return cpus
}

func awaitEnd(t *testing.T, p proctree.Process) {
	t.Helper()
	deadline := time.Now().Add(hangTimeout)
	for p.Alive() {
		if time.Now().After(deadline) {
			t.Fatalf("%s (pid %d) is still running", p.Name, p.PID)
		}
		time.Sleep(time.Millisecond)
	}
}

// echoer prints the ids of its agent and of a daemon that has left its session, and then answers each line of input.
const echoer = `echo $PPID; setsid sh -c 'sleep 100 & echo $!' & wait; while read line; do echo "$line $WORD"; done`
