package remote

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/rig/testssh"
	"github.com/gorun-hpc/gorun/launcher/option"
)

func TestStreamIsCleanAndDiagnosticsAreTheAgents(t *testing.T) {
	banner := `printf '\033[31mWelcome\033[0m'; printf '\033[1mQuota' >&2; head -c 8180 /dev/zero`
	server := testssh.Start(t, testssh.Options{Profile: banner, Env: []string{"PATH=/nonexistent:/usr/bin"}})
	for name, d := range map[string]*Dialer{"local": newDialer(t, Options{Method: option.MethodLocal}), "ssh": builtInTo(t, server)} {
		if got, want := wantEcho(t, d, "n1"), "ran "+self(t)+"\nexit status 3"; got != want {
			t.Errorf("%s: diagnostics are %q, want %q", name, got, want)
		}
	}
	if n := server.Connections.Load(); n != 1 {
		t.Errorf("%d connections, want 1", n)
	}
}

func TestBannerIsShownWhenTheStartFails(t *testing.T) {
	server := testssh.Start(t, testssh.Options{Profile: `printf '\033[31mAccount expired\033[0m'; exit 1`})
	wantFailure(t, builtInTo(t, server), "login ended", "    Account expired\n    exit status 1")
}

func TestWhichHostsAreLocal(t *testing.T) {
	server := testssh.Start(t, testssh.Options{})
	server.Configure(t, "Host here\nPort 22\nHost localhost\nPort 22")
	name, _ := os.Hostname()
	d := builtInTo(t, server)
	for host, want := range map[hostfile.Host]bool{
		{Name: name}: true, {Name: "localhost"}: true, {Name: "here"}: true,
		{Name: "127.0.0.1"}: false, {Name: "localhost", Port: server.Port}: false,
	} {
		conn, err := d.Dial(t.Context(), host)
		must(t, err)
		if _, local := conn.process.(*child); local != want || conn.Inherits() != want {
			t.Errorf("%v: local is %v", host, !want)
		}
		must(t, conn.Close())
	}
}

func TestLocalAgentIsOutOfTheTerminalsReachAndIsReaped(t *testing.T) {
	conn, err := newDialer(t, Options{Method: option.MethodLocal}).Dial(t.Context(), hostfile.Host{Name: "n1"})
	must(t, err)
	agent := conn.process.(*child)
	if group, _ := syscall.Getpgid(agent.cmd.Process.Pid); group == syscall.Getpgrp() {
		t.Error("the agent is in the launcher's process group")
	}
	must(t, conn.Close())
	if got := agent.Exit(time.Minute); got != "exit status 3" {
		t.Errorf("the agent ended with %q, want its own status", got)
	}
}

// freezer forwards connections to a port until frozen, and from then on takes and gives nothing.
func freezer(t *testing.T, port int) (ownPort int, frozen *atomic.Bool) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	frozen = new(atomic.Bool)
	pump := func(to, from net.Conn) {
		defer to.Close()
		for buf := make([]byte, 4096); !frozen.Load(); {
			n, err := from.Read(buf)
			if _, _ = to.Write(buf[:n]); err != nil {
				break
			}
		}
		<-t.Context().Done()
	}
	go func() {
		if near, err := listener.Accept(); err == nil {
			if far, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
				go pump(near, far)
				pump(far, near)
			}
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port, frozen
}

func TestCloseUnblocksOnADeadLink(t *testing.T) {
	for name, config := range map[string]string{"direct": "Port %d", "jump": "Host n1\nProxyJump gate:%d"} {
		t.Run(name, func(t *testing.T) {
			server := testssh.Start(t, testssh.Options{})
			port, frozen := freezer(t, server.Port)
			server.Configure(t, "StrictHostKeyChecking accept-new\n"+fmt.Sprintf(config, port))
			conn, err := builtInTo(t, server).Dial(t.Context(), hostfile.Host{Name: "n1"})
			must(t, err)
			frozen.Store(true)
			ended := make(chan error)
			go func() { _, err := conn.Write(make([]byte, 16<<20)); ended <- err }()
			go func() { _, err := conn.Read(make([]byte, 1)); ended <- err }()
			time.Sleep(100 * time.Millisecond) // lets both block; the test holds either way
			must(t, conn.Close())
			if first, second := <-ended, <-ended; first == nil || second == nil {
				t.Error("a call succeeded over a dead link")
			}
		})
	}
}

func TestSilentAgent(t *testing.T) {
	agent := write(t, filepath.Join(t.TempDir(), "agent"), "#!/bin/sh\nexec cat\n", 0o755)
	wantFailure(t, newDialer(t, Options{Method: option.MethodLocal, Connection: option.Connection{Agent: agent, ConnectTimeout: 100 * time.Millisecond}}), "did not start within 100ms")

	cause := errors.New("interrupted")
	ctx, cancel := context.WithTimeoutCause(t.Context(), 50*time.Millisecond, cause)
	defer cancel()
	if _, err := newDialer(t, Options{Method: option.MethodLocal, Connection: option.Connection{Agent: agent}}).Dial(ctx, hostfile.Host{Name: "n1"}); !errors.Is(err, cause) {
		t.Errorf("got %v, want the context's cause", err)
	}
}

func TestBadOptions(t *testing.T) {
	t.Setenv("SLURM_JOB_ID", "")
	t.Setenv("SLURM_JOBID", "")
	for want, opts := range map[string]Options{
		"choose auto": {Method: "rsh"}, "salloc": {Method: option.MethodSlurm}, "--ssh-config": {Connection: option.Connection{SSHConfig: "/nonexistent"}},
	} {
		if _, err := NewDialer(opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want an error with %q", opts, err, want)
		}
	}
}

func TestCrashKeepsItsFirstLines(t *testing.T) {
	crash := "echo 'runtime/cgo: pthread_create failed' >&2; seq 5000 >&2; exit 2"
	agent := write(t, filepath.Join(t.TempDir(), "agent"), "#!/bin/sh\nseq 5000 >&2\n"+crash, 0o755)
	wantFailure(t, newDialer(t, Options{Method: option.MethodLocal, Connection: option.Connection{Agent: agent}}), "pthread_create failed\n    1\n", "ulimit -v")
}
