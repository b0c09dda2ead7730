package jobtest

import (
	"regexp"
	"strconv"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func wantMatch(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			t.Errorf("no match for %q in:\n%s", pattern, text)
		}
	}
}

// withGPUs returns a site whose hosts have a GPU for each of sixRanks.
func withGPUs(t *testing.T) *site {
	two := fakenvml.WithGPUs(2)
	return sshSite(t, fakenvml.Env(t, map[string]fakenvml.Host{"node1": two, "node2": two, "node3": two})...)
}

// askStatus runs `gorun status` about a job.
func (j *job) askStatus(flags ...string) string {
	args := append([]string{"status"}, flags...)
	if j.site.cluster == nil { // other tests' jobs run beside it
		args = append(args, strconv.Itoa(j.Process.Pid))
	}
	return j.site.command(testenv.Build(j.site, "cmd/gorun"), args...).begin().wantExit(0).stdout.String()
}

func TestSlowRankIsDescribedAndSpared(t *testing.T) {
	onBothSites(t, func(s *site) {
		j := s.gorun(sixRanks, "--stall-warning", "1s", s.testRank(), "late", "3").begin().await("rank 3 on node2 has not entered it", 1)
		wantMatch(s.T, j.stderr.String(), `ranks 0-2,4-5 wait in Allreduce #\d+`)
		wantMatch(s.T, j.awaitStatus(`^rank 3 on node2 is in main.waitForGoFile .*; ranks 0-2,4-5 wait in Allreduce\nRANK `, "--stacks"),
			`^job \w+, process \d+: .*testrank`,
			`^4 +node3 +\d+ +(sleeping|running) +[\d.]+ MiB +- +in Allreduce`,
			`^rank 3 on node2:\n(  .*\n)*  main.waitForGoFile \(`,
			`^ranks 0-2,4-5 on node1, node2, node3:\n  collective.Allreduce`)
		s.write("go", "", 0o644)
		j.wantCleanExit(0)
	})
}

func TestStatusOfAnyProgram(t *testing.T) {
	t.Parallel()
	s := withGPUs(t)
	gorun := testenv.Build(t, "cmd/gorun")
	s.command(gorun, "status").begin().wantCleanExit(1, "no job of yours")
	j := s.script(`case $GORUN_RANK in 1) exit;; 2) echo ready; kill -STOP $$;; esac; echo ready; exec sleep 1000`).begin().await("ready", 5)
	settled := regexp.MustCompile(`(?m)^1 +node1 +- +exited with status 0 .*\n2 +node2 +\d+ +stopped .*\n3 +node2 +\d+ +sleeping +[\d.]+ MiB +1: \d+% busy, .* of [\d.]+ GiB`)
	if !eventually(func() bool { return settled.MatchString(j.askStatus()) }) {
		t.Errorf("got:\n%s", j.askStatus())
	}
	s.kill(parentOf(s.agentOf(0)), syscall.SIGTERM)
	j.wantCleanExit(255, "host node1 was lost: gorun's agent got SIGTERM")
}

func TestFailureNamesTheGPU(t *testing.T) {
	t.Parallel()
	s := withGPUs(t)
	s.script(`[ $GORUN_RANK != 3 ]`).begin().wantCleanExit(1, "rank 3 on node2 (GPU 1, "+fakenvml.UUID("node2", 1)+") exited with status 1")
}

func TestCheckPasses(t *testing.T) {
	onBothSites(t, func(s *site) {
		j := s.gorun("check", "--no-gpu", sixRanks, "true").begin().wantCleanExit(0)
		wantMatch(s.T, j.stdout.String(), `^node3 +ok +ok +2 +\d+ +\S+ +ok +ok$`)
	})
}

func TestCheckTellsAgentFromLogin(t *testing.T) {
	onBothSites(t, func(s *site) {
		j := s.gorun("check", "--agent", "/bin/false", sixRanks).begin().wantCleanExit(255)
		wantMatch(s.T, j.stdout.String(), `^node2 +ok +FAILED `, `^node1, node2, node3: the agent did not start`)
	})
}

func TestCheckFindsProblems(t *testing.T) {
	t.Parallel()
	odd := fakenvml.WithGPUs(2)
	odd.Driver = "470.1"
	s := sshSite(t, fakenvml.Env(t, map[string]fakenvml.Host{"node1": fakenvml.WithGPUs(1), "node2": odd, "node3": fakenvml.WithGPUs(2)})...)
	s.write("app", "", 0o755)
	s.hideDirectory("node3")
	testenv.Program(t, "nft")
	s.cluster.Shell(t, "node3", `nft 'add table ip wall; add chain ip wall in { type filter hook input priority 0; }; add rule ip wall in ip saddr 10.77.0.2 tcp flags == syn reject with tcp reset'`)
	j := s.gorun("check", sixRanks, "./app").begin().wantCleanExit(1, "problems on 3 of 3 hosts")
	wantMatch(t, j.stdout.String(),
		`^node1 +ok +ok +2 +1 \(!\) +\S+ +ok +ok$`,
		`^node2 +ok +ok +2 +2 +470.1 \(!\) +ok +FAILED$`,
		`^node3 +ok +ok +2 +2 +\S+ +FAILED +ok$`,
		`^node1: .*--gpu-share`,
		`^node2: GPU driver 470.1 differs`,
		`^node2: cannot reach node3 \(10.77.0.3: .*--iface`,
		`^node3: "./app" not found`)

	s.cluster.StopSSH(t, "node1")
	j = s.gorun("check", "--connect-timeout", "3s", "-H", "node1").begin().wantCleanExit(255)
	wantMatch(t, j.stdout.String(), `^node1 +FAILED`, `^node1: .*refused`)
}
