package jobtest

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/launcher/internal/environ"
)

func TestProgramsThatCannotRun(t *testing.T) {
	onBothSites(t, func(s *site) {
		s.write("plain", "echo hello\n", 0o644)
		s.write("windows", "#!/bin/sh\r\necho hello\r\n", 0o755)
		s.gorun(sixRanks, "./absent").begin().wantCleanExit(127, `node1, node2, node3: "./absent" not found`, "--stage")
		s.gorun(sixRanks, "absent").begin().wantCleanExit(127, "not found")
		s.gorun(sixRanks, "./plain").begin().wantCleanExit(126, "permission denied")
		s.gorun(sixRanks, s.dir).begin().wantCleanExit(126, "is a directory")
		s.gorun(sixRanks, "./windows").begin().wantCleanExit(126, "#! line")
		s.gorun(sixRanks, "--wdir", "absent", "true").begin().wantCleanExit(2, "cannot enter", "--wdir")
		s.gorun(sixRanks, "--stdin", "6", "true").begin().wantCleanExit(2, "ranks are 0 to 5")
		s.gorun(sixRanks, "--iface", "absent0", "true").begin().wantCleanExit(2, "no interface matches")
	})
}

func TestScriptWithoutInterpreterLine(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	s.write("bare-script", `echo "$1"`, 0o755)
	if got := s.gorun("-n", "1", "bare-script", "a b").begin().wantCleanExit(0).stdout.String(); got != "a b\n" {
		t.Errorf("got %q", got)
	}
}

func TestEnvironment(t *testing.T) {
	onBothSites(t, func(s *site) {
		const show = `[ $GORUN_RANK != 3 ] || echo "$GORUN_SIZE $GORUN_LOCAL_RANK/$GORUN_LOCAL_SIZE $GORUN_NODE_RANK $GORUN_HOST $PWD|$MINE|$NAMED|$GOMAXPROCS|$SLURM_PROCID"`
		for flag, want := range map[string]string{"--genvall": "mine|named|7|", "--no-forward-env": "|named|1|"} {
			j := s.script(show, flag, "-x", "NAMED=named", "-x", s.env[0], "--bind-to=core:overload-allowed")
			j.Env = append(j.Env, "MINE=mine", "GOMAXPROCS=7", "SLURM_PROCID=0")
			got := j.begin().wantCleanExit(0).stdout.String()
			want = "6 1/2 1 node2 " + s.dir + "|" + want + "\n"
			if got != want && got != strings.Replace(want, "|1|", "|2|", 1) { // a core may have two threads
				s.Errorf("%s: got %q, want %q", flag, got, want)
			}
		}
	})
}

func TestHostBoundVariablesStayHome(t *testing.T) {
	t.Parallel()
	j := sshSite(t).script(`echo "${CUDA_VISIBLE_DEVICES-unset} ${DISPLAY-unset}"`, "--no-gpu")
	j.Env = append(j.Env, "CUDA_VISIBLE_DEVICES=3", "DISPLAY=:0", "SGE_O_HOST=head") // a scheduler's list is about one node
	if got := j.begin().wantCleanExit(0).stdout.String(); got != strings.Repeat("unset unset\n", 6) {
		t.Errorf("got %q", got)
	}
}

func TestRanksInheritNoOddities(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	const rank = `ulimit -Sn; grep -E '^SigBlk' /proc/self/status; yes | head -1; [ ! -e /proc/$$/fd/3 -a ! -e /proc/$$/fd/4 ]`
	j := s.command("sh", "-c", `ulimit -Sn 200; exec "$0" -n 1 --mpi none sh -c "$1"`, testenv.Build(t, "cmd/gorun"), rank).begin().wantCleanExit(0)
	if got, want := j.stdout.String()+j.stderr.String(), "200\nSigBlk:\t0000000000000000\ny\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestDescriptorLimits(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	const launch = `ulimit $1 100; exec "$0" -n 60 sh -c 'echo up; until [ -e go ]; do sleep 1; done'`
	gorun := testenv.Build(t, "cmd/gorun")
	s.command("sh", "-c", launch, gorun, "-n").begin().wantCleanExit(126, "ulimit -Hn")
	j := s.command("sh", "-c", launch, gorun, "-Sn").begin().await("up", 60)
	s.write("go", "", 0o644)
	j.wantCleanExit(0)
}

func TestRanksRunOnTheirPlannedCPUs(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	s.env = append(s.env, "GORUN_CLAIM_SCOPE="+s.dir) // another test's claim would change the plan between the two commands
	plan := s.command(testenv.Build(t, "cmd/gorun"), "map", "--no-gpu", "--bind-to=core", "--format=json").begin().wantCleanExit(0).stdout.String()
	j := s.gorun("--no-gpu", "--bind-to=core", "-l", "grep", "Cpus_allowed_list", "/proc/self/status").begin().wantCleanExit(0)
	planned := strings.Split(strings.ReplaceAll(plan, " ", ""), `"cpus":"`)[1:]
	for rank, rest := range planned {
		cpus, _, _ := strings.Cut(rest, `"`)
		wantAll(t, j.stdout.String(), "["+strconv.Itoa(rank)+"] Cpus_allowed_list:\t"+cpus+"\n")
	}
	if len(planned) == 0 {
		t.Errorf("no CPUs in the plan:\n%s", plan)
	}
}

// hideDirectory covers the site's directory on a host, as if the file system were not shared.
func (s *site) hideDirectory(host string) {
	s.cluster.Shell(s, host, `mount -t tmpfs none "$(dirname "$1")" && mkdir -p "$2"`, s.dir, s.temp)
}

func TestMissingDirectoryFallsBackOnHome(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	s.hideDirectory("node2")
	j := s.gorun("-H", "node1,node2", "pwd").begin().wantCleanExit(0, "node2: there is no directory "+s.dir)
	if got, want := sortedLines(j.stdout.String()), slices.Sorted(slices.Values([]string{s.dir, s.cluster.Home})); !slices.Equal(got, want) {
		t.Errorf("ranks started in %q, want %q", got, want)
	}
}

func TestStage(t *testing.T) {
	t.Parallel()
	state := t.TempDir()
	s := sshSite(t, "XDG_STATE_HOME="+state)
	s.hideDirectory("node2")
	s.hideDirectory("node3")
	big := strings.Repeat("0123456789", 100_000)
	s.write("data/a $b 'c'.txt", big, 0o644)
	s.write("data/deep/empty", "", 0o644)
	stamps := func() string {
		return s.cluster.Shell(t, "node2", `find "$1" -size +100 -printf '%i %T@\n'`, state)
	}
	var first string
	for _, version := range []string{"one", "two"} {
		s.write("bin/app", "#!/bin/sh\necho "+version+" $(cat data/a* data/deep/empty | wc -c)\n", 0o755)
		j := s.gorun(sixRanks, "--stage", "data", "./bin/app").begin().wantCleanExit(0)
		if j.stdout.String() != strings.Repeat(version+" 1000000\n", 6) || strings.Contains(j.stderr.String(), "left files") {
			t.Errorf("got %v", j)
		}
		if first == "" {
			first = stamps()
		} else if stamps() != first {
			t.Error("an unchanged file was sent again")
		}
	}
	files, _ := filepath.Glob(filepath.Join(state, "*", "*"))
	files = slices.DeleteFunc(files, func(file string) bool { return strings.Contains(file, environ.ContainerFileName) }) // any job's
	if records := filepath.Join(state, "gorun", "jobs"); first == "" || !slices.Equal(files, []string{records}) {         // the launcher's
		t.Errorf("node2 keeps %q and node1, which needs nothing, %v", first, files)
	}

	// Those files have not been used for months. The ranks of another directory's job stay until they have gone.
	s.cluster.Shell(t, "node2", `find "$1/gorun" -exec touch -d '60 days ago' {} +`, state)
	s.write("other/app", "#!/bin/sh\nwhile grep -rqs 'echo t[w]o' \"$1\"; do sleep 0.05; done; ls\n", 0o755)
	s.gorun("-H", "node2", "--stage", "app", "./app", state).inDirectory("other").wantLines("app")
	s.gorun(sixRanks, "--stage", "absent", "true").begin().wantCleanExit(2, "cannot stage absent")
}

func TestHeavyHostLostWhileStaging(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	state := t.TempDir()
	s := sshSite(t, "XDG_STATE_HOME="+state)
	s.hideDirectory("node2")
	s.cluster.Cut(t, "node3") // which keeps gorun waiting
	if err := os.Truncate(s.write("data", "", 0o644), 400<<20); err != nil {
		t.Fatal(err)
	}
	j := s.gorun("-H", "node2,node3", "--connect-timeout", forever, "--stage", "data", "true").begin()
	s.cluster.Shell(t, "node2", `until [ -s "$1"/gorun/partial-* ]; do sleep 0.02; done`, state)
	for _, p := range s.processes() {
		if isAgent(p.args) {
			s.kill(p.pid, syscall.SIGKILL)
		}
	}
	peak := 0
	eventually(func() bool {
		peak = max(peak, j.peakMemory())
		return j.isOver()
	})
	j.wantCleanExit(255, "node2: ", "SIGKILL")
	if peak > 200<<20 {
		t.Errorf("gorun held %d bytes", peak)
	}
	// The record of what was arriving is for the next launch.
	if left := s.cluster.Shell(t, "node2", `find "$1" -type f -size +0 ! -name arriving`, state); left != "" {
		t.Errorf("left behind: %s", left)
	}
}
