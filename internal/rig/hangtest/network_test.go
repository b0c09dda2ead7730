package hangtest_test

import (
	"bufio"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// heartbeatTimeout is the --heartbeat-timeout of the jobs whose link is cut.
const heartbeatTimeout = 4 * time.Second

// These run on two ranks, of two hosts unless they test a limit.
func init() {
	maps.Copy(programs, map[string]program{
		"reset": func(c *collective.Comm, rank int) error {
			err := c.Barrier()
			if rank == 0 {
				err = errors.Join(err, recv(c, 1))
				resetConnections()
			} else {
				err = errors.Join(err, send(c, 0))
			}
			return errors.Join(err, recv(c, collective.AnySource))
		},
		"sender has no descriptors":   withoutDescriptors(0),
		"receiver has no descriptors": withoutDescriptors(1),
		"reuses space":                reuseSpace,

		"held up":         acrossCut(func(c *collective.Comm) error { return errors.Join(send(c, 1), recv(c, 1)) }, answer),
		"send and close":  acrossCut(func(c *collective.Comm) error { return send(c, 1) }, neverCalls),
		"nothing to send": acrossCut(func(c *collective.Comm) error { return recv(c, 1) }, neverCalls),
		"full window": acrossCut(func(c *collective.Comm) error {
			return errors.Join(collective.Send(c, floats(1<<19), 1, 7), collective.Send(c, floats(1<<19), 1, 7), recv(c, 1))
		}, func(c *collective.Comm) error {
			// The delay is the input: a full window must not pass for a dead link, even once TCP probes it less often
			// than the heartbeat timeout.
			time.Sleep(4 * heartbeatTimeout)
			_, first := collective.Recv(c, floats(1<<19), 0, 7)
			_, second := collective.Recv(c, floats(1<<19), 0, 7)
			return errors.Join(first, second, send(c, 0))
		}),
	})
}

func neverCalls(*collective.Comm) error {
	time.Sleep(time.Hour)
	return nil
}

func answer(c *collective.Comm) error { return errors.Join(recv(c, 0), send(c, 0)) }

// acrossCut has rank 0 tell the test when both ranks are connected, and wait for it to do something to their link.
func acrossCut(first, second func(*collective.Comm) error) program {
	return func(c *collective.Comm, rank int) error {
		if rank == 1 {
			return errors.Join(answer(c), second(c))
		}
		err := errors.Join(send(c, 1), recv(c, 1))
		fmt.Println("connected")
		_, scanErr := fmt.Scanln()
		return errors.Join(err, scanErr, first(c))
	}
}

// resetConnections does to this process's TCP connections what a firewall may.
func resetConnections() {
	for fd := range 100 {
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil && info.State == unix.BPF_TCP_ESTABLISHED {
			var nowhere unix.RawSockaddrAny
			_, _, _ = unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&nowhere)), unsafe.Sizeof(nowhere))
		}
	}
}

// withoutDescriptors has one rank use up its descriptors before rank 0 sends to rank 1.
func withoutDescriptors(victim int) program {
	return func(c *collective.Comm, rank int) error {
		if rank == victim {
			err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 64, Max: 64})
			for err == nil {
				_, err = unix.Dup(0)
			}
		}
		ready := os.Getenv("HANGTEST_DIR") + "/ready"
		if rank == 1 {
			return errors.Join(os.Mkdir(ready, 0o700), answer(c))
		}
		for _, err := os.Stat(ready); err != nil; _, err = os.Stat(ready) {
			time.Sleep(10 * time.Millisecond)
		}
		return errors.Join(send(c, 1), recv(c, 1))
	}
}

func reuseSpace(c *collective.Comm, rank int) error {
	var pages uint64
	statm, err := os.ReadFile("/proc/self/statm")
	_, _ = fmt.Sscan(string(statm), &pages)
	room := pages*uint64(os.Getpagesize()) + 1<<30
	err = errors.Join(err, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 1 << 30, Max: 1 << 30}), unix.Setrlimit(unix.RLIMIT_AS, &unix.Rlimit{Cur: room, Max: room}))
	for round := 0; round < 400 && err == nil; round++ {
		twin, dupErr := c.Dup()
		buf, allocErr := collective.Alloc[byte](c, 16<<20)
		err = errors.Join(dupErr, allocErr)
		if err == nil {
			_, err = collective.Sendrecv(twin, buf[:32<<10], 1-rank, 0, buf[1<<20:][:32<<10], 1-rank, 0)
			err = errors.Join(err, twin.Close(), collective.Free(c, buf))
		}
	}
	return err
}

func wantEnd(t *testing.T, cmd *exec.Cmd, report string, status int, pattern string) {
	t.Helper()
	if got := cmd.ProcessState.ExitCode(); got != status || !regexp.MustCompile(pattern).MatchString(report) ||
		strings.Contains(report, "deadlock") || strings.Contains(report, "version") {
		t.Errorf("got status %d, want %d and a match of %s in\n%s", got, status, pattern, report)
	}
}

func TestFaultsOfAHostAreNamed(t *testing.T) {
	t.Parallel()
	gorun := testenv.Build(t, "cmd/gorun")
	var jobs sync.WaitGroup
	for program, test := range map[string]struct {
		hosts   string
		status  int
		pattern string
	}{
		"reset":                       {"a,b", 1, `rank . on . waits in Recv .* rank . on ., but the connection between them broke \(connection reset by peer\)`},
		"sender has no descriptors":   {"a,b", 1, `rank 0 on a waits in Send .* for rank 1 on b, but .*too many open files.*ulimit`},
		"receiver has no descriptors": {"a,b", 1, `rank 1 on b has reached rank 0 on a, but .*too many open files.*ulimit`},
		"reuses space":                {"a:2", 0, ``},
	} {
		jobs.Go(func() {
			t.Run(program, func(t *testing.T) {
				flags := []string{"--launcher=local", "--iface=lo", "-x", "HANGTEST_DIR=" + t.TempDir()}
				cmd := exec.Command(gorun, append(flags, arguments(t, test.hosts, program)...)...)
				out, _ := cmd.CombinedOutput()
				wantEnd(t, cmd, string(out), test.status, test.pattern)
			})
		})
	}
	jobs.Wait()
}

// With a wrong address for node2, node1's packets to it vanish, while the launcher still reaches both.
const (
	cutLink     = `ip neigh replace 10.77.0.2 dev eth0 lladdr 02:00:00:00:00:01`
	restoreLink = `ip neigh delete 10.77.0.2 dev eth0`
)

// onCluster runs a script on node1 once the ranks are connected, and lets them go on. If there is a second script,
// it runs once gorun has warned of the stall, and has also had the time to reach a wrong verdict.
func onCluster(t *testing.T, cluster *testcluster.Cluster, program, before, after string, timeout time.Duration) (*exec.Cmd, string) {
	args := append([]string{"--heartbeat-timeout", timeout.String()}, arguments(t, "node1,node2", program)...)
	job := cluster.Command(testcluster.Head, testenv.Build(t, "cmd/gorun"), args...)
	warned := make(chan struct{})
	report := newWatcher("waits in", func() { close(warned) })
	job.Stderr = report
	stdin, inErr := job.StdinPipe()
	stdout, outErr := job.StdoutPipe()
	if err := errors.Join(inErr, outErr, job.Start()); err != nil {
		t.Fatal(err)
	}
	var start time.Time
	if bufio.NewScanner(stdout).Scan() {
		cluster.Shell(t, "node1", before)
		start = time.Now()
		fmt.Fprintln(stdin)
		if after != "" {
			time.Sleep(twoVerdicts)
			select {
			case <-warned:
			case <-time.After(time.Minute): // the job has timed out by then, and the test fails
			}
			cluster.Shell(t, "node1", after)
		}
	}
	_ = job.Wait()
	t.Logf("the job ended %v after the ranks went on", time.Since(start))
	return job.Cmd, report.text.String()
}

// Every rank waits for another while the message that frees them all is stuck on the wire.
func TestDataInFlightIsNoDeadlock(t *testing.T) {
	t.Parallel()
	job, report := onCluster(t, testcluster.Start(t, "node1", "node2"), "held up", cutLink, restoreLink, time.Minute)
	wantEnd(t, job, report, 0, "waits in Recv")
}

func TestHeavySilentLinkIsNamed(t *testing.T) {
	testenv.Heavy(t)
	silent := `rank . on node. waits in %s.* rank . on node., but the connection between them broke \(nothing has come back on it for 4s`
	var jobs sync.WaitGroup
	for program, test := range map[string]struct {
		script  string
		status  int
		pattern string
	}{
		"held up":         {cutLink, 1, fmt.Sprintf(silent, "Recv")},
		"nothing to send": {cutLink, 1, fmt.Sprintf(silent, "Recv")},
		"send and close":  {cutLink, 1, fmt.Sprintf(silent, "Close")},
		"full window":     {`echo 4096 16384 65536 >/proc/sys/net/ipv4/tcp_wmem`, 0, `waits in Send`},
	} {
		jobs.Go(func() {
			t.Run(program, func(t *testing.T) {
				job, report := onCluster(t, testcluster.Start(t, "node1", "node2"), program, test.script, "", heartbeatTimeout)
				wantEnd(t, job, report, test.status, test.pattern)
			})
		})
	}
	jobs.Wait()
}

func TestHostWithManyAddressesIsReachedAtItsLast(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, "node1", "node2")
	for i, host := range cluster.Hosts {
		cluster.Shell(t, host, `ip addr flush dev eth0
			for n in $(seq 12); do ip addr add 10.$((100 + $1)).$n.1/24 dev eth0; done
			ip addr add 10.77.0.$1/24 dev eth0`, fmt.Sprint(i+1))
	}
	job, report := onCluster(t, cluster, "held up", "true", "", time.Minute)
	wantEnd(t, job, report, 0, "")
}
