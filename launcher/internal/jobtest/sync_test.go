package jobtest

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

var syncCuts = flag.Int("sync.cuts", 2, "how many transfers TestHeavyCutTransfer cuts")

// separateSite returns a site on which no host shares gorun's directory or its working directories, and where those are.
func separateSite(t *testing.T) (_ *site, state string) {
	t.Parallel()
	testenv.Program(t, "git")
	state = t.TempDir()
	s := sshSite(t, "XDG_STATE_HOME="+state, "GIT_CONFIG_GLOBAL=/dev/null")
	for _, host := range []string{"node1", "node2", "node3"} {
		s.hideDirectory(host)
	}
	return s, state
}

// writeRandom writes files of a size below a directory of the site.
func (s *site) writeRandom(dir string, files, size int, seed byte) {
	random, content := rand.NewChaCha8([32]byte{seed}), make([]byte, size)
	for i := range files {
		_, _ = random.Read(content)
		s.write(fmt.Sprint(dir, "/", i), string(content), 0o644)
	}
}

const checksum = `find data -type f | sort | xargs md5sum | md5sum`

func (s *site) ownChecksum() string {
	return strings.TrimSpace(s.cluster.Shell(s, "head", `cd "$1"; `+checksum, s.dir))
}

// traffic returns a counter of a host's link, such as rx_bytes.
func (s *site) traffic(host, counter string) int {
	device := map[bool]string{true: "br0", false: "eth0"}[host == "head"]
	n, err := strconv.Atoi(strings.TrimSpace(s.cluster.Shell(s, host, `cat "/sys/class/net/$1/statistics/$2"`, device, counter)))
	if err != nil {
		s.Fatal(err)
	}
	return n
}

func TestSyncFollowsEdits(t *testing.T) {
	s, _ := separateSite(t)
	s.write(".gitignore", "ignored\n", 0o644)
	s.write("ignored/app", "#!/bin/sh\necho built\n", 0o755)
	s.write("sub/run.sh", "echo old\n", 0o644)
	s.write("gone/file", "", 0o644)
	s.runOn("head", `ln -s sub link; git init -q`)
	sync := func(args ...string) *job { return s.gorun(append([]string{"-H", "node2", "--sync"}, args...)...) }
	sync("sh", "-c", `echo $(ls -A); sh link/run.sh; echo result >gone/result`).wantLines(".gitignore gone link sub", "old")

	s.runOn("head", `rm -r gone link; mkdir link; cp sub/run.sh link; echo 'echo new' >sub/run.sh; chmod +x sub/run.sh`)
	j := sync("sh", "-c", `sub/run.sh; sh link/run.sh; ls gone`).wantLines("new", "old", "result")
	j.wantExit(0, "node2: ranks left files")
	sync("./ignored/app").wantLines("built")
	sync("--wdir", "sub", "sh", "run.sh").wantLines("new")
}

func TestSyncLeavesOutTheLogsOfRunningJobs(t *testing.T) {
	s, _ := separateSite(t)
	s.write("input", "", 0o644)
	s.write("1.log", "of an earlier run", 0o644)
	const script = `set -e
		trap '"$0" stop first; "$0" stop second; wait' EXIT
		"$0" -q --name first -H node2 --sync sh -c "$1" >0.log &
		until grep -qs step 0.log; do sleep 0.05; done
		"$0" -q --name second -H node2 --sync sh -c "$1" | tee 1.log >/dev/null &
		until grep -qs step 1.log; do sleep 0.05; done
		"$0" -q -H node2 --sync sh -c 'test ! -e 0.log && echo input'`
	s.command("sh", "-c", script, testenv.Build(t, "cmd/gorun"), "while echo step; do sleep 0.05; done").wantLines("input")
}

func TestSyncExplainsAMissingEnvironment(t *testing.T) {
	s, _ := separateSite(t)
	s.write(".gitignore", ".venv\n", 0o644)
	s.write(".venv/pyvenv.cfg", "", 0o644)
	s.runOn("head", `mkdir .venv/bin; ln -s /bin/true .venv/bin/python`)
	s.gorun("-H", "node2", "--sync", ".venv/bin/python").begin().wantExit(127, "create the environment there")
}

func TestSyncRefusesWhileHostsLogIn(t *testing.T) {
	s, _ := separateSite(t)
	s.gorun("-H", "node1,node2", "--sync", "--stage", "absent", "true").begin().wantExit(2, "cannot stage absent")
}

func TestSyncNeedsNothingOnAHostThatShares(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "git")
	s := localSite(t)
	s.write("file", "", 0o644)
	s.gorun("-n", "1", "--sync", "--fetch", "out", "sh", "-c", "mkdir out; echo 1 >out/a; pwd").wantLines(s.dir)
	wantFiles(t, filepath.Join(s.dir, "out"), map[string]string{"a": "1\n"})
}

func TestHeavyHostsPassFilesOn(t *testing.T) {
	testenv.Heavy(t)
	s, state := separateSite(t)
	const size = 4 << 20
	s.writeRandom("data/large", 2, size/4, 1)
	s.writeRandom("data/small", 256, size/512, 2)
	sent := func(flags ...string) int {
		before, want := s.traffic("head", "tx_bytes"), s.ownChecksum()
		s.gorun(append(flags, "-H", "node1,node2,node3", "--sync", "sh", "-c", checksum)...).wantLines(want, want, want)
		return s.traffic("head", "tx_bytes") - before
	}
	if n := sent(); n > size*5/4 {
		t.Errorf("the launcher sent %d bytes of a tree of %d", n, size)
	}
	s.write("data/small/7", "edited", 0o644)
	if n := sent(); n > size/16 {
		t.Errorf("the launcher sent %d bytes after an edit", n)
	}
	// One host learns at once that it cannot reach the others. Their packets vanish, as behind a firewall.
	const noRoute, silence = `ip route add blackhole 10.77.0.$i`, `ip neigh replace 10.77.0.$i lladdr 02:00:00:00:00:01 nud permanent dev eth0`
	for host, block := range map[string]string{"node1": noRoute, "node2": silence, "node3": silence} {
		s.cluster.Shell(t, host, `rm -rf "$1"; for i in 1 2 3; do `+block+`; done`, state)
	}
	if n := sent(); n < 3*size {
		t.Errorf("the launcher sent only %d bytes to hosts that cannot reach each other", n)
	}
}

// awaitTraffic returns once a host has received this many bytes in all, or a job has ended.
func (s *site) awaitTraffic(j *job, host string, bytes int) {
	if !eventually(func() bool { return j.isOver() || s.traffic(host, "rx_bytes") >= bytes }) {
		s.Fatalf("%s gets nothing\n%s", host, j)
	}
}

func (s *site) killAgentsOn(host string) {
	for _, p := range s.cluster.Processes() {
		if p.Host == host && isAgent(fmt.Sprint(p.Args)) {
			s.cluster.Shell(s, "head", `kill -9 $1 || true`, strconv.Itoa(p.PID))
		}
	}
}

func TestHeavyCutTransfer(t *testing.T) {
	testenv.Heavy(t)
	s, state := separateSite(t)
	s.cluster.SetLinks(t, "30mbit")
	const size = 2 << 20
	random := rand.New(rand.NewPCG(25, 0))
	for round := range *syncCuts {
		// Every file's name holds its hash, and every round replaces all files.
		s.runOn("head", `rm -rf data`)
		s.writeRandom("data/a", 50, size/200, byte(2*round))
		s.writeRandom("data/b", 3, size/4, byte(2*round+1))
		s.runOn("head", `md5sum data/*/* | while read sum name; do mv $name $name-$sum; done`)
		victim := fmt.Sprint("node", 1+random.IntN(3))
		moment := s.traffic(victim, "rx_bytes") + random.IntN(size)
		j := s.gorun("-H", "node1,node2,node3", "--sync", "sh", "-c", checksum).begin()
		s.awaitTraffic(j, victim, moment)
		if round%2 == 0 {
			s.killAgentsOn(victim)
		} else {
			_ = j.Process.Signal(syscall.SIGTERM)
		}
		j.status()
		want := s.ownChecksum()
		if ran := strings.ReplaceAll(j.stdout.String(), want+"\n", ""); ran != "" {
			t.Fatalf("round %d: a rank ran on other files\n%s", round, j)
		}
		const damaged = `find "$1" -path '*/files/data/*' -type f -exec md5sum {} + 2>/dev/null | grep -v '^\([0-9a-f]*\) .*-\1$' || true`
		for _, host := range []string{"node1", "node2", "node3"} {
			if found := s.cluster.Shell(t, host, damaged, state); found != "" {
				t.Fatalf("round %d: %s has half-written files:\n%s", round, host, found)
			}
		}
		next := s.gorun("-H", "node1,node2,node3", "--sync", "sh", "-c", checksum).wantLines(want, want, want)
		if next.stderr.String() != "" {
			t.Fatalf("round %d: gorun takes its own files for the ranks'\n%s", round, next)
		}
	}
}

func TestHeavyChainOutlivesAHost(t *testing.T) {
	testenv.Heavy(t)
	s, _ := separateSite(t)
	s.cluster.SetLinks(t, "30mbit")
	const size = 3 << 20
	for i, victim := range []string{"node1", "node2", "node3"} { // the order in which hosts join the chain varies
		s.writeRandom("data", 1, size, byte(i))
		moment := s.traffic(victim, "rx_bytes") + size/3
		j := s.gorun("-H", "node1,node2,node3", "-n", "2", "--spares", "--max-restarts", "1", "--sync", "sh", "-c", checksum).begin()
		s.awaitTraffic(j, victim, moment)
		s.killAgentsOn(victim)
		if want := s.ownChecksum() + "\n"; !strings.HasSuffix(j.wantExit(0).stdout.String(), want+want) {
			t.Errorf("without %s:\n%s", victim, j)
		}
	}
}

// watchForReader returns a function that reports whether a process has since opened a file for reading, and closed it.
func (s *site) watchForReader(name string) func() bool {
	events, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		s.Fatal(err)
	}
	s.Cleanup(func() { _ = unix.Close(events) })
	if _, err := unix.InotifyAddWatch(events, filepath.Join(s.dir, name), unix.IN_CLOSE_NOWRITE); err != nil {
		s.Fatal(err)
	}
	return func() bool {
		n, _ := unix.Read(events, make([]byte, unix.SizeofInotifyEvent))
		return n > 0
	}
}

func TestHeavyFileThatChangesWhileItIsSent(t *testing.T) {
	testenv.Heavy(t)
	s, _ := separateSite(t)
	// gorun reads the file for its list while it logs in. The login waits here until the file has changed after that.
	s.cluster.Shell(t, "head", `echo 'while [ -e ~/held ]; do sleep 0.02; done' >"$1/.ssh/rc"`, s.cluster.Home)
	runWith := func(change string) *job {
		s.runOn("head", `touch ~/held`)
		hasBeenRead := s.watchForReader("log")
		j := s.gorun("-H", "node1", "--sync", "cat", "log").begin()
		if !eventually(hasBeenRead) {
			t.Fatal(j)
		}
		s.runOn("head", change+`; rm ~/held`)
		return j
	}
	s.write("log", "first\n", 0o644)
	if j := runWith(`echo second >>log`).wantExit(0); j.stdout.String() != "first\n" {
		t.Errorf("a file that grew:\n%s", j)
	}
	if j := runWith(`echo 'other content' >log`).wantExit(255, "log", "changed while it was being sent"); j.stdout.String() != "" {
		t.Errorf("a rank ran:\n%s", j)
	}
}

func TestHeavySweepSyncsOnceAndFetchesLater(t *testing.T) {
	testenv.Heavy(t)
	s, _ := separateSite(t)
	const size = 1 << 20
	s.writeRandom("data", 4, size/4, 1)
	goOn := filepath.Join(s.cluster.Home, "go")
	s.write("task.sh", `touch `+goOn+`.up; until [ -e `+goOn+` ]; do sleep 0.02; done; mkdir -p out; echo old $(ls) >out/$1`, 0o644)
	sweep := func(flags ...string) *job {
		flags = append([]string{"sweep", "-H", "node1:1,node2:1", "--dir", "runs", "--sync", "--fetch", "out"}, flags...)
		return s.gorun(append(flags, "sh", "task.sh", ":::", "1", "2", "3", "4", "5")...)
	}
	s.write("out", "a file in the way", 0o644)
	before := s.traffic("head", "tx_bytes")
	j := sweep().begin()
	if !eventually(func() bool { _, err := os.Stat(goOn + ".up"); return err == nil }) {
		t.Fatal(j)
	}
	s.write("task.sh", "exit 1", 0o644)
	s.cluster.Shell(t, "head", `touch "$1"`, goOn)
	j.wantExit(1, "5 of 5 tasks succeeded", "cannot fetch out", "the same command fetches")
	if n := s.traffic("head", "tx_bytes") - before; n > size*3/2 {
		t.Errorf("the launcher sent %d bytes of a tree of %d", n, size)
	}
	s.runOn("head", `rm out`)
	sweep().wantRefused(`"task.sh" has changed`)
	sweep("--allow-other-settings").begin().wantExit(0, "out: fetched 5 files")
	const line = "old data out task.sh\n"
	wantFiles(t, filepath.Join(s.dir, "out"), map[string]string{"1": line, "2": line, "3": line, "4": line, "5": line})
}

func TestHeavyRanksOverwriteWhatALocalRunLeft(t *testing.T) {
	testenv.Heavy(t)
	s, _ := separateSite(t)
	s.write("sub/model", "local\n", 0o644)
	s.write("out/source", "", 0o644)
	run := func(script string) *job {
		return s.gorun("-H", "node1,node2", "--sync", "--wdir", "sub", "--fetch", "out", "sh", "-c", script)
	}
	// The test runs as root, who may write whatever the mode is.
	run(`mkdir out; hostname >out/model; stat -c %a model; ls ../out`).wantLines("600", "600", "source", "source")
	run(`cat out/model`).wantLines("node1", "node2") // the fetched sub/out is not sent back
}

func TestHeavySweepOutlivesAJobThatAddsAFile(t *testing.T) {
	testenv.Heavy(t)
	s, _ := separateSite(t)
	goOn := filepath.Join(s.cluster.Home, "go")
	s.write("task.sh", `touch `+goOn+`.up; until [ -e `+goOn+` ]; do sleep 0.02; done`, 0o644)
	j := s.gorun("sweep", "-H", "node1:1", "--dir", "runs", "--sync", "sh", "task.sh", ":::", "1", "2", "3").begin()
	if !eventually(func() bool { _, err := os.Stat(goOn + ".up"); return err == nil }) {
		t.Fatal(j)
	}
	s.write("added", "new\n", 0o644)
	s.gorun("-H", "node1", "--sync", "sh", "-c", "echo $(ls -A)").wantLines("added task.sh")
	s.cluster.Shell(t, "head", `touch "$1"`, goOn)
	j.wantExit(0, "3 of 3 tasks succeeded")
}
