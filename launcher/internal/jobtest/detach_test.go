package jobtest

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// recordingSite returns a local site whose jobs have a state directory to themselves, which is "state" in its directory.
func recordingSite(t *testing.T) *site {
	t.Parallel()
	s := localSite(t)
	s.env = append(s.env, "XDG_STATE_HOME="+filepath.Join(s.dir, "state"))
	return s
}

// bare prepares a gorun command with exactly these arguments.
func (s *site) bare(args ...string) *job { return s.command(testenv.Build(s, "cmd/gorun"), args...) }

// printed runs a gorun command that must succeed, and returns its standard output.
func (s *site) printed(args ...string) string {
	s.Helper()
	return s.bare(args...).begin().wantExit(0).stdout.String()
}

// detach starts a script in the background, and returns the job's id.
func (s *site) detach(script string, flags ...string) string {
	s.Helper()
	return strings.TrimSuffix(s.printed(slices.Concat([]string{"-d", "--oversubscribe"}, flags, []string{"sh", "-c", script})...), "\n")
}

type listedJob struct {
	ID, Name, State, Directory, Record string
	Command                            []string
	PID                                int
	Status                             *int
}

func (s *site) listed(flags ...string) []listedJob {
	s.Helper()
	var list struct{ Jobs []listedJob }
	if err := json.Unmarshal([]byte(s.printed(append([]string{"jobs", "--format=json"}, flags...)...)), &list); err != nil {
		s.Fatal(err)
	}
	return list.Jobs
}

func (s *site) awaitListed(id, state string) {
	s.Helper()
	var found listedJob
	reached := func() bool {
		jobs := s.listed("--all")
		found = jobs[slices.IndexFunc(jobs, func(j listedJob) bool { return j.ID == id })]
		return found.State == state
	}
	if !eventually(reached) {
		s.Fatalf("the job is %s, want %s", found.State, state)
	}
}

// saveOnGo is a trap's action that takes until the test creates the file "go".
const saveOnGo = awaitGo + "echo saved; exit"

func TestDetachedJobIsListedFollowedAndStopped(t *testing.T) {
	s := recordingSite(t)
	script := `sleep 1000 & trap '` + saveOnGo + `' TERM; echo "ready$GORUN_DETACHED_JOB"; wait`
	id := s.detach(script, "-n=2", "--name=night", "--grace=1h")
	job := s.listed()[0]
	if job.ID != id || job.Name != "night" || job.State != "running" || job.Directory != s.dir || job.Command[2] != script || job.Status != nil {
		t.Errorf("job %q is listed as %+v", id, job)
	}
	follower, waiter := s.bare("logs", "night", "--follow").begin().await("ready\n", 2), s.bare("wait", "last").begin()
	wantAll(t, s.printed("status", "night"), "job "+id, "named night", "sh -c 'sleep 1000 & trap")

	stopper := s.bare("stop", id).begin()
	s.awaitListed(id, "stopping")
	wantAll(t, s.printed("status", "--format=json", id), `"state": "stopping"`)
	if stopper.isOver() {
		t.Error("stop returned before the job had ended")
	}
	s.write("go", "", 0o644)
	stopper.wantExit(0)
	waiter.wantExit(143, "SIGTERM")
	follower.wantExit(0, "ended by SIGTERM").await("saved\n", 2)
	s.bare("stop", id).begin().wantExit(0, "job "+id+" was already over")
	s.bare("status", id).begin().wantCleanExit(1, "has ended with status 143")
	if live, all := s.listed(), s.listed("--all"); len(live) != 0 || *all[0].Status != 143 {
		t.Errorf("the live jobs are %+v, and all are %+v", live, all)
	}
}

func TestLogsHaveEveryByte(t *testing.T) {
	s := recordingSite(t)
	var content []byte
	for i := range 300_000 {
		content = append(content, byte(i*i>>3))
	}
	data := "[0e+] no label\n\n" + string(content) + strings.Repeat("x", 200_000)
	s.write("data", data, 0o644)
	s.detach(`cat data; echo "error $GORUN_RANK" >&2; exit $((7 * GORUN_RANK))`, "-n=2", "--keep-going", "--show-ranks=1")
	s.bare("wait", "last").begin().wantExit(7)
	for _, rank := range []string{"0", "1"} {
		j := s.bare("logs", "--rank", rank, "last").begin().wantExit(0)
		if j.stdout.String() != data || j.stderr.String() != "error "+rank+"\n" {
			t.Errorf("rank %s has %d of %d bytes, and the errors %q", rank, len(j.stdout.String()), len(data), &j.stderr)
		}
	}
	if j := s.bare("logs", "last").begin().wantCleanExit(0, "error 1\n", "exited with status 7"); j.stdout.String() != data {
		t.Error("logs did not follow the job's --show-ranks")
	}
}

func TestAttachPassesInputAndLeaves(t *testing.T) {
	s := recordingSite(t)
	starter := s.bare("-d", "--oversubscribe", "-n=2", "-l", "sh", "-c", `[ $GORUN_RANK = 0 ] || { trap 'echo interrupted' INT; until [ "$line" = quit ]; do printf 'ask: '; read -r line; echo "got $line"; done
		until [ "$(stty size)" = "31 97" ]; do sleep 0.02; done; echo resized; `+awaitGo+`exit 3; }`)
	starter.onTerminal()
	starter.wantExit(0)
	id := s.listed()[0].ID
	if !eventually(func() bool {
		return strings.Contains(s.bare("logs", id).begin().wantExit(0).stderr.String(), "waits for input")
	}) {
		t.Error("the log does not say that a rank waits for input")
	}
	attach := func() (*job, *os.File) {
		j := s.bare("attach", id)
		return j, j.onTerminal()
	}
	isTaken := func(terminal *os.File) func() bool {
		return func() bool { return modesOf(t, terminal).Cc[unix.VINTR] == 0 }
	}
	j, terminal := attach()
	j.await("rank 1 on ", 1).await("[1] ask: ", 1)
	eventually(isTaken(terminal))
	fmt.Fprint(terminal, "\x03")
	j.await("interrupted", 1)
	fmt.Fprint(terminal, "onX\x7fe\n")
	j.await("got one", 1)
	fmt.Fprint(terminal, "\x1c")
	if j.wantExit(0); !isInLineMode(modesOf(t, terminal)) {
		t.Error("attach has not restored the terminal")
	}

	j, terminal = attach()
	eventually(isTaken(terminal))
	_ = unix.IoctlSetWinsize(int(terminal.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 31, Col: 97})
	fmt.Fprint(terminal, "two\nquit\n")
	j.await("got two", 1).await("resized", 1)
	eventually(func() bool { return isInLineMode(modesOf(t, terminal)) })
	fmt.Fprint(terminal, "\x03")
	j.wantExit(0)

	j, terminal = attach()
	j.await("attached to job", 1)
	fmt.Fprint(terminal, "\x04")
	j.wantExit(0)

	j, _ = attach()
	j.await("attached to job", 1).release().wantExit(3)
	s.wantNothingLeft()
}

func TestDetachedJobReadsRedirectedInputAndPipedFiles(t *testing.T) {
	s := recordingSite(t)
	const script = `echo input | "$0" -d -f <(echo localhost slots=1) cat && "$0" wait last && "$0" logs last`
	j := s.command(testenv.Program(t, "bash"), "-c", script, testenv.Build(t, "cmd/gorun")).begin().wantCleanExit(0)
	wantAll(t, j.stdout.String(), "\ninput\n")
}

func TestDetachedJobFindsTheNullDeviceEmpty(t *testing.T) {
	s := recordingSite(t)
	s.printed("wait", s.detach("cat", "-n=2"))
}

func TestDetachRefusesAsAnAttachedJobWould(t *testing.T) {
	s := recordingSite(t)
	for message, c := range map[string]struct {
		status int
		args   []string
	}{
		"no-such-file": {2, []string{"-f", "no-such-file", "true"}},
		"no program":   {2, nil},
		"--stdin 5":    {2, []string{"-n=1", "--stdin=5", "true"}},
		"not found":    {127, []string{"no-such-program"}},
		"latest job":   {2, []string{"--name=last", "true"}},
		"printable":    {2, []string{"--name=a\x1b[2J", "true"}},
	} {
		j := s.bare(append([]string{"-d"}, c.args...)...).begin().wantExit(c.status, message)
		if j.stdout.String() != "" || strings.Count(j.stderr.String(), "gorun: ") != 1 {
			t.Errorf("%q gave %s", c.args, j)
		}
	}
	s.bare("wait", "nobody").begin().wantCleanExit(2, "no job nobody")
}

func TestDetachedJobWaitsForGPUs(t *testing.T) {
	s := recordingSite(t)
	s.env = append(s.env, fakenvml.Env(t, map[string]fakenvml.Host{fakenvml.AnyHost: fakenvml.WithGPUs(1)})...)
	s.env = append(s.env, "GORUN_CLAIM_SCOPE="+s.dir)
	first := s.detach("sleep 1000")
	second := s.bare("-d", "true").begin().wantExit(0, "waiting")
	s.awaitListed(strings.TrimSpace(second.stdout.String()), "waiting")
	wantAll(t, s.printed("status", "last"), "\nwaiting: ")
	s.bare("-d", "--gpu-busy=refuse", "true").begin().wantExit(2)
	s.bare("-d", "no-such-program").begin().wantExit(127, "not found")
	s.printed("stop", first)
	s.bare("wait", strings.TrimSpace(second.stdout.String())).begin().wantCleanExit(0)
}

func TestJobWhoseLauncherDiesIsLost(t *testing.T) {
	s := recordingSite(t)
	id := s.detach("sleep 1000", "-n=2")
	waiter := s.bare("wait", id).begin()
	s.kill(s.listed()[0].PID, syscall.SIGKILL)
	waiter.wantCleanExit(255, "is lost")
	if jobs := s.listed(); len(jobs) != 1 || jobs[0].State != "lost" || jobs[0].Status != nil {
		t.Errorf("the jobs are %+v", jobs)
	}
}

func TestStopEndsASuspendedAttachedJob(t *testing.T) {
	s := recordingSite(t)
	j := s.bare("-n=1", "sh", "-c", "echo ready; sleep 1000").begin().await("ready", 1)
	if !eventually(func() bool { return len(s.listed()) == 1 }) {
		t.Fatal("the job is not listed")
	}
	j.signal(syscall.SIGSTOP)
	s.bare("logs", "last").begin().wantExit(1, "without --detach")
	s.printed("stop", "last")
	j.wantCleanExit(143)
}

func TestStopLeavesTheGracePeriodOfAJobThatIsEnding(t *testing.T) {
	s := recordingSite(t)
	id := s.detach(onTERM(saveOnGo), "-n=1", "--grace=1h")
	follower, launcher := s.bare("logs", "--follow", id).begin().await("ready", 1), s.listed()[0].PID
	s.kill(launcher, syscall.SIGTERM)
	follower.await("to end", 1) // gorun says this a while into the grace period
	s.freeze(launcher)
	stopper := s.bare("stop", id).begin()
	s.printed("status", id) // the launcher answers only once stop has signalled and resumed it
	s.write("go", "", 0o644)
	stopper.wantExit(0)
	follower.wantExit(0).await("saved", 1)
}

func TestHeavyFirstTERMLeavesTheGracePeriodOfATimeLimit(t *testing.T) {
	testenv.Heavy(t)
	s := recordingSite(t)
	// The rank must have set its trap by the time limit, even on a loaded machine.
	j := s.bare("-n=1", "--time-limit=6s", "--grace=1h", "sh", "-c", onTERM(saveOnGo)).begin().await("to end", 1)
	j.signal(syscall.SIGTERM)
	s.printed("status") // by its answer, the launcher has acted on the signal
	s.write("go", "", 0o644)
	j.wantCleanExit(124).await("saved", 1)
}

func TestStopEndsAJobThatIgnoresSIGTERM(t *testing.T) {
	s := recordingSite(t)
	j := s.bare("-n=1", "--grace=0", "sh", "-c", "echo ready; sleep 1000").afterShell("trap '' TERM").begin().await("ready", 1)
	if !eventually(func() bool { return len(s.listed()) == 1 }) {
		t.Fatal("the job is not listed")
	}
	s.printed("stop", "last")
	j.wantCleanExit(143)
}

func TestJobWhoseLastMessageHasNoReaderIsNotLost(t *testing.T) {
	s := recordingSite(t)
	const script = `"$0" -n=1 sh -c 'echo started; until [ -e go ]; do sleep 0.02; done; exit 4' 2>&1 |
		{ grep -qx started; exec <&-; touch go; }; exit ${PIPESTATUS[0]}`
	s.command(testenv.Program(t, "bash"), "-c", script, testenv.Build(t, "cmd/gorun")).begin().wantCleanExit(4)
	s.bare("wait", "last").begin().wantExit(4)
}

func TestRecordsArePrivateAndHoldNoValues(t *testing.T) {
	s := recordingSite(t)
	s.env = append(s.env, "INHERITED=secret0")
	j := s.bare("-n=1", "-v", "--max-restarts=1", "--restart-delay=0", "-x", "A=secret1", "-genv", "B", "secret2",
		"env", "C=secret3", "sh", "-c", "echo $INHERITED $A $B $C >&2; exit 1", "\x1b[2J", "lr=0.1")
	j.afterShell("umask 0").begin().wantCleanExit(1, "secret0 secret1 secret2 secret3")
	s.bare("sweep", "--dir=sweep", "--retries=1", "env", "D=secret4", "false", ":::", "1").begin().wantCleanExit(1, "secret4")
	var all string
	_ = filepath.WalkDir(filepath.Join(s.dir, "state"), func(path string, entry fs.DirEntry, _ error) error {
		if info, _ := entry.Info(); info.Mode()&0o077 != 0 {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
		content, _ := os.ReadFile(path)
		all += string(content)
		return nil
	})
	wantAll(t, all, `"kind":"restarting"`, `"kind":"task-failed"`, `"ranks"`, `"status":1`, "lr=0.1")
	if strings.Contains(all, "secret") {
		t.Errorf("the record holds a value:\n%s", all)
	}
	s.bare("-n=1", "true", "\x1b[2J\n").begin().wantExit(0)
	wantAll(t, s.printed("jobs", "--all"), "ended (1)", `true "\x1b[2J\n"`)
}

func TestDamagedAndNewerRecordsAreNamedAndSkipped(t *testing.T) {
	s := recordingSite(t)
	for range 3 {
		s.printed("-n=1", "--name=same", "true")
	}
	jobs := s.listed("--all")
	for i, content := range []string{"\x00\x00junk", `{"version":2,"command":"a string"}` + "\n"} {
		if err := os.WriteFile(filepath.Join(jobs[i+1].Record, "job.jsonl"), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	j := s.bare("jobs", "--all").begin().wantExit(0, jobs[1].Record+": its job.jsonl is damaged", jobs[2].Record+": a newer gorun")
	if table := j.stdout.String(); !strings.Contains(table, jobs[0].ID) || strings.Count(table, "\n") != 2 {
		t.Errorf("the table is\n%s", table)
	}
	s.bare("wait", "same").begin().wantExit(0, jobs[2].Record)
	s.bare("wait", jobs[2].ID).begin().wantExit(2, "a newer gorun")
}

func TestBadHomeStopsOnlyADetachedJob(t *testing.T) {
	t.Parallel()
	for problem, mount := range map[string]string{
		"read-only file system": "mkdir dead && mount -t tmpfs -o ro none dead",
		"no space left":         "mkdir dead && mount -t tmpfs -o size=4k none dead && head -c 4096 /dev/zero >dead/filler",
	} {
		t.Run(problem, func(t *testing.T) {
			t.Parallel()
			needNamespace(t, mount)
			run := func(flag string) *job {
				s := localSite(t)
				return s.inNamespace(mount+` && XDG_STATE_HOME=$PWD/dead exec "$@"`, s.gorun(flag, "-n=1", "echo", "ran")).begin()
			}
			if j := run("-q").wantCleanExit(0); j.stdout.String()+j.stderr.String() != "ran\n" {
				t.Error(j)
			}
			run("-v").wantCleanExit(0, problem)
			run("-d").wantCleanExit(2, problem, "XDG_STATE_HOME")
		})
	}
}

func TestHeavyHungHomeDoesNotStopAnAttachedJob(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	needNamespace(t, deadServer)
	s := localSite(t)
	launch := s.gorun("-v", "-n=1", "sh", "-c", "exit 3")
	s.inNamespace(deadServer+` && XDG_STATE_HOME=$PWD/dead exec "$@"`, launch).begin().wantCleanExit(3, "does not respond")
}

func TestShellsCompleteJobNames(t *testing.T) {
	s := recordingSite(t)
	s.printed("-n=1", "--name=night $(touch run)", "true")
	s.env = append(s.env, "HOME="+s.dir, "PATH="+filepath.Dir(testenv.Build(t, "cmd/gorun"))+":"+os.Getenv("PATH"))
	for shell, c := range map[string]struct{ script, want string }{
		"bash": {`COMP_WORDS=(gorun logs ni); COMP_CWORD=2; . ./bash; _gorun; echo "${COMPREPLY[@]}"`, `night\ \$\(touch\ run\)` + "\n"},
		"zsh":  {`compadd() { print -l -- $@ }; _arguments() { eval ${@[-1]#1:job:} }; words=(gorun stop ""); . ./zsh`, "night $(touch run)\n"},
		"fish": {`source ./fish; complete -C "gorun wait ni"`, "night $(touch run)\n"},
	} {
		s.write(shell, s.printed("--generate", shell), 0o644)
		wantAll(t, s.command(testenv.Program(t, shell), "-c", c.script).begin().wantExit(0).stdout.String(), c.want)
	}
	if _, err := os.Stat(filepath.Join(s.dir, "run")); err == nil {
		t.Error("a shell ran a job's name")
	}
}
