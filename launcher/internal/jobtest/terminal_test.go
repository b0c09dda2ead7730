package jobtest

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// shellAround prepares a shell script in which "$@" is the given command.
func (s *site) shellAround(script string, launch *job) *job {
	return s.command(testenv.Program(s, "bash"), append([]string{"-c", script, "bash"}, launch.Args...)...)
}

func modesOf(t *testing.T, terminal *os.File) unix.Termios {
	t.Helper()
	modes, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
	if err != nil {
		t.Fatal(err)
	}
	return *modes
}

func isInLineMode(modes unix.Termios) bool {
	return modes.Lflag&(unix.ICANON|unix.ECHO) == unix.ICANON|unix.ECHO && modes.Cc[unix.VINTR] == 3
}

func TestEveryRankHasATerminalOfTheWindowsSize(t *testing.T) {
	onBothSites(t, func(s *site) {
		j := s.script(`trap 'stty size; exit' WINCH; [ -t 0 -a -t 1 -a -t 2 ] && echo ready; while :; do sleep 0.05; done`)
		terminal := j.onTerminal()
		j.await("ready", 6)
		_ = unix.IoctlSetWinsize(int(terminal.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 31, Col: 97})
		j.await("31 97", 6).wantCleanExit(0)
	})
}

func TestStreamsThatShareAFileKeepTheirOrder(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	launch := s.gorun("-n=2", "--show-ranks=1", "sh", "-c", `for i in $(seq 200); do echo out $i; echo err $i >&2; done; printf '\r1%%\r2%%\n' >&2`)
	want := ""
	for i := range 200 {
		want += fmt.Sprintf("out %d\nerr %[1]d\n", i+1)
	}
	j := s.shellAround(`"$@" >log 2>&1; cat log`, launch).begin().wantCleanExit(0)
	if testenv.WithoutDelayNotes(j.stdout.String()) != want+"2%\n" {
		t.Error(j)
	}
}

func TestAskersTakeTurnsAndOtherTypingStaysForTheShell(t *testing.T) {
	onBothSites(t, func(s *site) {
		launch := s.script(`case $GORUN_RANK in
			3) stty -echo; printf 'token: '; touch asked; read -r line; stty echo; echo; echo "3 has ${#line} letters";;
			5) until [ -e asked -a -e go ]; do sleep 0.05; done; read -r line; echo "5 got $line";; esac`)
		j := s.shellAround(`"$@" && read -r line && echo "shell got $line"`, launch)
		terminal := j.onTerminal()
		j.await("rank 3 on node2 has the keyboard", 1).release().await("rank 5 on node3 waits for its turn", 1)
		fmt.Fprint(terminal, "secret\nabX\x7fc\nls\n")
		j.await("3 has 6 letters", 1).await("rank 5 on node3 has the keyboard", 1).await("5 got abc", 1).await("shell got ls", 1)
		if j.wantCleanExit(0); strings.Contains(j.stdout.String(), "secret") {
			s.Errorf("the token was shown\n%s", j)
		}
	})
}

func TestTypedAheadTextStaysForTheShell(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	j := s.shellAround(`"$@" && read -r line && echo "shell got $line"`, s.script("echo ready; "+awaitGo))
	terminal := j.onTerminal()
	j.await("ready", 6)
	fmt.Fprint(terminal, "later\n")
	j.await("later", 1).release().await("shell got later", 1).wantCleanExit(0)
}

func TestEveryWayOfWaitingAsksForInput(t *testing.T) {
	t.Parallel()
	python := testenv.Program(t, "python3")
	for _, call := range []string{"Select", "Poll", "Epoll"} {
		t.Run(call, func(t *testing.T) {
			t.Parallel()
			const script = `import selectors, sys
s = getattr(selectors, sys.argv[1] + "Selector")(); s.register(0, selectors.EVENT_READ); print("ready"); s.select(); print("got", input())`
			j := localSite(t).gorun("-n=1", "--stall-warning=0", python, "-c", script, call)
			terminal := j.onTerminal()
			j.await("ready", 1)
			fmt.Fprint(terminal, "it\n")
			j.await("got it", 1).wantCleanExit(0)
		})
	}
}

func TestCtrlCAtAPrompt(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	j := s.script(`[ $GORUN_RANK = 1 ] || exec sleep 1000
		trap 'echo handled' INT; printf 'first? '; read -r line; trap - INT; exec sh -c 'echo again; read -r line'`, "--max-restarts=1")
	terminal := j.onTerminal()
	j.await("has the keyboard", 1)
	fmt.Fprint(terminal, "\x03")
	j.await("handled", 1).await("again", 1)
	fmt.Fprint(terminal, "\x03") // it kills the rank, which ends the job for good
	j.await("SIGINT", 1).wantCleanExit(130).wantPrinted("has the keyboard", 1)
}

func TestTerminalIsRestoredHoweverGorunEndsAtAPrompt(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGABRT} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			j := localSite(t).gorun("-n=2", "cat")
			terminal := j.onTerminal()
			j.await("has the keyboard", 1)
			if isInLineMode(modesOf(t, terminal)) {
				t.Fatal("gorun has not taken the terminal")
			}
			if signal == syscall.SIGQUIT {
				fmt.Fprint(terminal, "\x1c")
			} else {
				j.signal(signal)
			}
			if j.status() == 0 || !isInLineMode(modesOf(t, terminal)) {
				t.Errorf("status %d, and the modes %+v", j.status(), modesOf(t, terminal))
			}
		})
	}
}

func TestCtrlZAtAPrompt(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	launch := s.gorun("-n=2", "sh", "-c", `[ $GORUN_RANK = 0 ] || { printf 'name? '; read -r line; echo "got $line"; }`)
	j := s.command("sh", append([]string{"-c", `set -m; "$@"; echo stopped; ` + awaitGo + `fg`, "sh"}, launch.Args...)...)
	terminal := j.onTerminal()
	j.await("has the keyboard", 1)
	fmt.Fprint(terminal, "a\x1a")
	j.await("stopped", 1)
	if modes := modesOf(t, terminal); !isInLineMode(modes) {
		t.Errorf("the shell has the modes %+v", modes)
	}
	j.release()
	fmt.Fprint(terminal, "\x15da\n")
	j.await("da", 2).wantCleanExit(0)
}

func TestHeavyAWaitForALockIsNoPromptAfterASuspension(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	// The lock's memory looks like the arguments of a poll for standard input.
	script := fmt.Sprintf(`import ctypes, os, subprocess
subprocess.Popen(["sh", "-c", "sleep 1; kill -STOP $PPID; sleep 0.1; kill -CONT $PPID"])
print("ready")
ctypes.CDLL(None).syscall(%d, (ctypes.c_int * 256)(0, 1), 128, 0, (ctypes.c_long * 2)(1000, 0))`, unix.SYS_FUTEX)
	j := localSite(t).gorun("-n=1", "--hang-timeout=3s", testenv.Program(t, "python3"), "-c", script)
	j.onTerminal()
	j.await("--hang-timeout", 1).wantCleanExit(124)
}

func TestTypedLinesAreGivenAgainAfterARestart(t *testing.T) {
	t.Parallel()
	j := localSite(t).gorun("-n=2", "--max-restarts=1", "sh", "-c",
		`[ $GORUN_RANK = 0 ] || { read -r line; echo "attempt $GORUN_ATTEMPT got $line"; [ $GORUN_ATTEMPT = 1 ]; }`)
	fmt.Fprint(j.onTerminal(), "this\n")
	j.await("attempt 0 got this", 1).await("attempt 1 got this", 1).wantCleanExit(0)
}

func TestAPasswordIsNotGivenToAnotherQuestionAfterARestart(t *testing.T) {
	t.Parallel()
	j := localSite(t).gorun("-n=2", "--max-restarts=1", "sh", "-c", `[ $GORUN_RANK = 1 ] || exit 0
		if [ $GORUN_ATTEMPT = 0 ]; then stty -echo; printf 'token: '; read -r line; exit 1; fi
		printf 'name: '; read -r line; echo "got $line"`)
	terminal := j.onTerminal()
	j.await("has the keyboard", 1)
	fmt.Fprint(terminal, "secret\n")
	j.await("has the keyboard", 2)
	fmt.Fprint(terminal, "ada\n")
	if j.await("got ada", 1).wantCleanExit(0); strings.Contains(j.stdout.String(), "secret") {
		t.Errorf("the token was shown\n%s", j)
	}
}

func TestHeavyAThreadThatListensForKeysHidesNoHang(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	for _, setUp := range []string{"", "tty.setcbreak(0)"} {
		t.Run(setUp, func(t *testing.T) {
			t.Parallel()
			script := "import sys, threading, time, tty\n" + setUp + `
threading.Thread(target=lambda: [print("heard", line) for line in sys.stdin]).start(); print("ready"); time.sleep(1000)`
			j := localSite(t).gorun("-n=1", "--hang-timeout=4s", testenv.Program(t, "python3"), "-c", script)
			terminal := j.onTerminal()
			j.await("ready", 1)
			fmt.Fprint(terminal, "it\n")
			j.await("heard it", 1).await("--hang-timeout", 1).wantCleanExit(124)
		})
	}
}

func TestPromptWorksWhenAllOutputIsRedirected(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	launch := s.gorun("-n=2", "sh", "-c", `[ $GORUN_RANK = 0 ] || { read -r line; echo "got ${#line}"; }`)
	j := s.shellAround(`"$@" >log 2>&1`, launch)
	terminal := j.onTerminal()
	j.await("has the keyboard", 1)
	fmt.Fprint(terminal, "echoed\n")
	j.await("echoed", 1).wantCleanExit(0)
	if log := s.contentOf("log"); testenv.WithoutDelayNotes(log) != "got 6\n" {
		t.Errorf("the log holds %q", log)
	}
}

func TestHeavyARankAtAPromptIsNotHung(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	s := localSite(t)
	// Rank 0 only marks the time, in a file. The others wait for rank 1, which asks without a word.
	j := s.script(`case $GORUN_RANK in 0) sleep 6; touch late;; 1) sleep 1; read -r line; echo "got $line";; esac; exec sleep 1000`, "--hang-timeout=3s")
	terminal := j.onTerminal()
	eventually(func() bool {
		_, err := os.Stat(s.dir + "/late")
		return err == nil || procFile(j.Process.Pid, "stat") == ""
	})
	fmt.Fprint(terminal, "it\n")
	j.await("got it", 1).await("--hang-timeout", 1).wantCleanExit(124)
}

func TestHeavyARankAtAPromptIsNotStalled(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	s := localSite(t)
	const script = `import threading, time, torch.distributed as dist
dist.init_process_group("gloo")
if dist.get_rank() == 1:
    threading.Timer(4, open, ("late", "w")).start()
    input("go? ")
    print("answered")
    time.sleep(1000)
dist.barrier()`
	j := s.gorun("-n=2", "--torch", "--stall-warning=1s", testenv.Tool(t, "torch2", "bin", "python"), "-c", script)
	terminal := j.onTerminal()
	j.await("has the keyboard", 1)
	eventually(func() bool { _, err := os.Stat(s.dir + "/late"); return err == nil })
	_, atPrompt, _ := strings.Cut(j.stdout.String(), "has the keyboard")
	if strings.Contains(atPrompt, "no progress") {
		t.Errorf("a rank at a prompt was warned of\n%s", j)
	}
	fmt.Fprint(terminal, "\n")
	j.await("answered", 1).await("no progress for 1s: rank 1", 1).interrupt()
}

func TestFailureReportQuotesATerminalWithoutItsColours(t *testing.T) {
	t.Parallel()
	j := localSite(t).gorun("-n=1", "sh", "-c", `seq 3000; printf '\033[1;35mValueError\033[0m: bad shape\n' >&2; exit 3`)
	j.onTerminal()
	j.await("| ValueError: bad shape", 1).wantCleanExit(3)
}

func TestLeftoverThatOnlyHasTheTerminalAsItsInputIsLeftAlone(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	j := s.gorun("-n=1", "sh", "-c", `exec 3<&0; { `+awaitGo+`touch survived; } <&3 3<&- >/dev/null 2>&1 &`)
	j.onTerminal()
	j.wantExit(0).release()
	if !eventually(func() bool { _, err := os.Stat(s.dir + "/survived"); return err == nil }) {
		t.Errorf("the leftover was ended\n%s", j)
	}
}

func TestANoteErasesTheLowerBarsOfASingleRank(t *testing.T) {
	t.Parallel()
	j := localSite(t).gorun("-n=1", "sh", "-c", `printf 'outer\ninner\033[A'; exec sleep 1000`)
	j.onTerminal()
	j.await("inner", 1).interrupt()
	j.await("\x1b[Jgorun: ", 1)
}

func TestBarsKeepTheirRowsOnATerminalAndAreLinesInLogs(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	j := s.script(`until [ -e go ]; do printf '\r\033[32mbar %d\033[m' $GORUN_RANK; sleep 0.1; done; printf '\rended\n'`, "--output-dir=logs")
	terminal := j.onTerminal()
	_ = unix.IoctlSetWinsize(int(terminal.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 6, Col: 80})
	j.await("no room for the lines of ranks 2-5\x1b[m\x1b[?7h\r\x1b[2A", 1).await("\x1b[?7l\x1b[32mbar 0", 1)
	j.release().wantCleanExit(0)
	log, _ := os.ReadFile(s.dir + "/logs/rank.4.log")
	if got := strings.ReplaceAll(string(log), "bar 4\n", ""); got != "ended\n" { // a bar is logged every few seconds
		t.Errorf("rank 4's log is %q", log)
	}
}
