package jobtest

import (
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// daemon starts a process that holds none of the rank's output, and runs until it is killed.
const daemon = `setsid sleep 1000 >/dev/null 2>&1 & ` + awaitSleep

// awaitSleep holds a rank until the latest process that it started in the background has become sleep.
const awaitSleep = `until [ "$(cat /proc/$!/comm)" = sleep ]; do sleep 0.02; done; `

func (s *site) bash(text string, flags ...string) *job {
	return s.gorun(append(flags, sixRanks, testenv.Program(s, "bash"), "-c", text)...)
}

// wantFiles checks the file that each of the six ranks wrote, whose name is prefix and the rank. A name that starts with gz is unpacked.
func (s *site) wantFiles(prefix, want string) {
	s.Helper()
	for rank := range 6 {
		name := prefix + strconv.Itoa(rank)
		got, err := os.ReadFile(filepath.Join(s.dir, name))
		if err == nil && strings.HasPrefix(prefix, "gz") {
			got, err = gunzip(string(got))
		}
		if err != nil || string(got) != want {
			s.Errorf("%s holds %q (%v), want %q", name, got, err, want)
		}
	}
}

func gunzip(packed string) ([]byte, error) {
	reader, err := gzip.NewReader(strings.NewReader(packed))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}

// wantDaemons checks that the six ranks' daemons are running, and that nothing else is.
func (s *site) wantDaemons() {
	s.Helper()
	isOther := func(p process) bool { return p.args != "sleep 1000 " }
	if !eventually(func() bool { return !slices.ContainsFunc(s.processes(), isOther) }) || len(s.processes()) != 6 {
		s.Errorf("left %v, want six daemons", s.processes())
	}
}

func TestSuccessWaitsForProcessesThatHoldTheOutput(t *testing.T) {
	onBothSites(t, func(s *site) {
		s.write("checkpoint", "weights", 0o644)
		j := s.bash(`echo result > >(` + awaitGo + `gzip >gz$GORUN_RANK)
			(` + awaitGo + `cp checkpoint copy$GORUN_RANK) &
			nohup sh -c '` + awaitGo + `cp checkpoint upload$GORUN_RANK; echo uploaded' &`)
		j.begin().await("gorun waits for", 1).release().wantCleanExit(0, "--leftovers end").wantPrinted("uploaded", 6)
		s.wantFiles("gz", "result\n")
		s.wantFiles("copy", "weights")
		s.wantFiles("upload", "weights")
	})
}

func TestSuccessWaitsForProcessesThatHoldTheTerminal(t *testing.T) {
	t.Parallel()
	j := localSite(t).script(`trap '' HUP; (` + awaitGo + `echo late) 2>/dev/null &`)
	j.onTerminal()
	j.await("gorun waits for", 1).release().await("late", 6).wantCleanExit(0)
}

func TestKeepGoingEndsOnlyWhatFailedRanksLeft(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	j := s.script(`if [ $GORUN_RANK = 3 ]; then sleep 1000 & exit 3; fi; (`+awaitGo+`echo uploaded) &`, "--keep-going")
	j.begin().await("gorun waits for", 1).release().wantCleanExit(3).wantPrinted("uploaded", 5)

	s = localSite(t)
	s.script(`sleep 1000 & [ $GORUN_RANK != 3 ]`, "--keep-going").begin().await("gorun waits for", 1).signal(syscall.SIGTERM).wantCleanExit(1)
}

func TestSuccessLeavesDaemons(t *testing.T) {
	onBothSites(t, func(s *site) {
		s.script(daemon).begin().wantExit(0, "the ranks left sleep running on node", "gorun leaves")
		s.wantDaemons()
	})
}

// A service, such as the agent that gpg starts, has no work to finish and never exits.
func TestSuccessDoesNotWaitForServices(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ schedulerJob, program, rest string }{
		"service that holds the output": {"", "gpg-agent", "--daemon"},
		"service in a scheduler's job":  {"1", "ssh-agent", ">/dev/null 2>&1"},
		"monitor in a scheduler's job":  {"1", "nvidia-smi", "-l 5 >/dev/null"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := localSite(t)
			s.env = append(s.env, "PBS_JOBID="+test.schedulerJob)
			s.write(test.program, "#!/bin/sh\nread line <fifo\n", 0o755)
			if err := syscall.Mkfifo(filepath.Join(s.dir, "fifo"), 0o600); err != nil {
				t.Fatal(err)
			}
			s.script("./"+test.program+" "+test.rest+" &", "--timeout=20").begin().wantExit(0, test.program+" running on", "gorun leaves")
		})
	}
}

func TestSignalDuringTheWaitEndsDaemonsOnEveryHost(t *testing.T) {
	t.Parallel()
	j := localSite(t).script(daemon + `[ $GORUN_RANK != 0 ] || sleep 1000 &`)
	j.begin().await("gorun waits for", 1).signal(syscall.SIGTERM).wantCleanExit(143)
}

func TestLeftoversEndLeavesNothing(t *testing.T) {
	onBothSites(t, func(s *site) {
		s.script(startDaemons+awaitSleep, "--leftovers=end", "--grace", forever).begin().wantCleanExit(0, "sleep running on node", "gorun ends")
	})
}

func TestLeftoverRules(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*site){
		"wait": func(s *site) {
			j := s.script("("+awaitGo+"echo late >late$GORUN_RANK) >/dev/null 2>&1 &", "--leftovers=wait")
			j.begin().await("gorun waits for", 1).release().wantCleanExit(0)
			s.wantFiles("late", "late\n")
		},
		"keep": func(s *site) {
			s.script("setsid sleep 1000 & "+awaitSleep, "--leftovers=keep").begin().wantExit(0, "gorun leaves")
			s.wantDaemons()
		},
		"failure": func(s *site) { s.script(startDaemons+"exit 3", "--leftovers=keep").begin().wantCleanExit(3) },
	} {
		t.Run(name, func(t *testing.T) { t.Parallel(); test(localSite(t)) })
	}
}

func TestFiltersFinishAfterAFailure(t *testing.T) {
	onBothSites(t, func(s *site) {
		j := s.bash(`exec > >(exec gzip >gz$GORUN_RANK); echo first
			until [ "$(cat /proc/$!/comm)" = gzip ]; do sleep 0.02; done
			sleep 1000 & trap 'echo last; exit 3' TERM USR1; echo ready >&2
			[ $GORUN_RANK != 3 ] || { `+awaitGo+`kill -USR1 $$; }
			wait $!`, "--grace", forever)
		j.begin().await("ready", 6).release().wantCleanExit(3)
		s.wantFiles("gz", "first\nlast\n")
	})
}

func TestHeavyFilterThatNeverEndsIsTerminated(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	j := localSite(t).bash(`exec > >(echo ready >&2; exec sleep 1000); `+awaitGo+`exit 3`, "--grace", forever)
	j.begin().await("ready", 6).release().wantCleanExit(3)
}

func TestHeavyPyTorchHelpersEndQuietly(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	s := localSite(t)
	script := s.write("load.py", `import torch
if __name__ == "__main__":
    torch.multiprocessing.set_sharing_strategy("file_system")
    torch.ones(4).share_memory_()
    print("sum", int(sum(torch.utils.data.DataLoader(range(5), num_workers=1, multiprocessing_context="spawn"))))
`, 0o644)
	j := s.gorun("-n=1", "--torch", testenv.Tool(t, "torch2", "bin", "python"), script).begin().wantCleanExit(0).wantPrinted("sum 10", 1)
	if strings.Contains(j.stderr.String(), "gorun:") {
		t.Errorf("gorun mentions PyTorch's own helpers\n%s", j)
	}
}
