package jobtest

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// wantFiles checks the contents of all the files below a directory. A link's content is "-> TARGET".
func wantFiles(t *testing.T, dir string, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if target, err := os.Readlink(filepath.Join(dir, name)); err == nil {
			got[name] = "-> " + target
			return nil
		}
		content, err := os.ReadFile(filepath.Join(dir, name))
		got[name] = string(content)
		return err
	})
	if err != nil || !maps.Equal(got, want) {
		t.Errorf("got %q, %v\nwant %q", got, err, want)
	}
}

func TestFetchLosesNoFile(t *testing.T) {
	s, _ := separateSite(t)
	s.write("app", "", 0o644)
	out := filepath.Join(s.dir, "out")
	run := func(hosts, script string) *job {
		return s.gorun("-H", hosts, "--sync", "--fetch", "out", "sh", "-c", `mkdir -p out/d; cd out; h=$(hostname); `+script).begin()
	}
	j := run("node1,node2", `printf $h >model; printf same >same; printf 1 >d/$h; ln -s d/node1 latest; ln -s /etc escape`)
	j.wantExit(0, "out: fetched 6 files", "out/model.from-node2", "node1:out/escape")
	want := map[string]string{"model": "node1", "model.from-node2": "node2", "same": "same", "d/node1": "1", "d/node2": "1", "latest": "-> d/node1"}
	wantFiles(t, out, want)
	if strings.Contains(j.stderr.String(), "left files") {
		t.Errorf("fetched files count as left:\n%s", j)
	}

	// A later version from one host replaces only that host's, even after a failure.
	run("node2", `printf later >model; exit 3`).wantExit(3, "fetched 1 file ")
	want["model.from-node2"] = "later"
	wantFiles(t, out, want)

	s.runOn("head", `printf edited >out/d/node1; touch -d tomorrow out/d/node1; printf old >out/stale; touch -d yesterday out/stale`)
	run("node1", `printf 2 >d/node1; printf new >stale`).wantExit(0)
	want["d/node1"], want["d/node1.from-node1"], want["stale"] = "edited", "2", "new"
	wantFiles(t, out, want)
}

func TestHeavyFetchOfOtherPaths(t *testing.T) {
	testenv.Heavy(t)
	s, _ := separateSite(t)
	s.write("app", "", 0o644)
	run := func(path, script string) *job {
		return s.gorun("-H", "head,node1", "--sync", "--fetch", path, "sh", "-c", script).begin()
	}
	run("model", `[ $GORUN_RANK = 0 ] || sleep 0.1; hostname >model`).wantExit(0)
	run(filepath.Join(s.temp, "a b"), `[ $GORUN_RANK = 0 ] || head -c 5000000 /dev/zero >"$TMPDIR/a b"`).wantExit(0, "fetched 1 file")
	wantFiles(t, s.dir, map[string]string{"app": "", "model": "head\n", "model.from-node1": "node1\n"})
	wantFiles(t, s.temp, map[string]string{"a b": strings.Repeat("\x00", 5000000)})
	run("absent", "true").wantExit(1, "--fetch absent: no host has that path")
	run("../out", "true").wantExit(2, "within the ranks' directory")

	// The user's own link does not take a host's files out of the path.
	s.runOn("head", `mkdir out elsewhere; ln -s ../elsewhere out/d`)
	run("out", `[ $GORUN_RANK = 0 ] || { rm -f out/d; mkdir -p out/d; touch out/d/file; }`).wantExit(1, "cannot fetch")
	wantFiles(t, filepath.Join(s.dir, "elsewhere"), nil)
}

func TestHeavyFetchAtEveryEnd(t *testing.T) {
	testenv.Heavy(t)
	s, _ := separateSite(t)
	s.write("app", "", 0o644)
	job := func(script string, flags ...string) *job {
		return s.gorun(append(flags, "-H", "node1,node2", "--sync", "--fetch", "out", "sh", "-c", "mkdir -p out; cd out; "+script)...).begin()
	}
	job(`printf 1 >stopped; echo up; exec sleep 1000`).await("up", 2).signal(syscall.SIGINT).wantExit(130, "fetched")
	job(`trap '' TERM; [ -e restarted ] || { printf 2 >restarted; exit 1; }`, "--max-restarts", "2").wantExit(0, "fetched")
	id := strings.TrimSpace(job(`printf 3 >detached`, "--detach").wantExit(0).stdout.String())
	s.gorun("wait", id).begin().wantExit(0)
	j := job(`printf 4 >$(hostname); echo up; exec sleep 1000`).await("up", 2)
	s.killAgentsOn("node2")
	j.wantExit(255, "cannot fetch out from node2")
	wantFiles(t, filepath.Join(s.dir, "out"), map[string]string{"stopped": "1", "restarted": "2", "detached": "3", "node1": "4"})
}

func TestHeavyFetchedFilesAreNotSentBack(t *testing.T) {
	testenv.Heavy(t)
	s, _ := separateSite(t)
	s.write("app", "", 0o644)
	run := func(script string, flags ...string) *job {
		return s.gorun(append(flags, "-H", "node1,node2", "--sync", "sh", "-c", script)...)
	}
	run(`mkdir out; hostname >out/model`, "--fetch", "out").begin().wantExit(0, "fetched 2 files")
	run(`cat out/*`).wantLines("node1", "node2")
	s.write("out/model", "edited\n", 0o644)
	run(`cat out/*`).wantLines("edited", "edited")

	// A file of the user's does not become a result because a host has its like.
	s.write("own/file", "own\n", 0o644)
	run(`[ $GORUN_RANK = 1 ] || { mkdir own; echo own >own/file; }`, "--fetch", "own").begin().wantExit(0)
	run(`cat own/file`).wantLines("own", "own")
}

func TestHeavyFetchFromSpares(t *testing.T) {
	testenv.Heavy(t)
	s, _ := separateSite(t)
	s.write("app", "", 0o644)
	const script = `h=$(hostname); mkdir -p out; printf 1 >out/$h; echo up; [ $h != node2 ] || exec sleep 1000`
	j := s.gorun("-H", "node1:1,node2:1,node3:1", "-n", "2", "--spares", "--max-restarts", "1", "--sync", "--fetch", "out", "sh", "-c", script)
	j.begin().await("up", 2)
	s.killAgentsOn("node2")
	j.wantExit(0, "from node1, node3", "node2: any files that ranks wrote")
	wantFiles(t, filepath.Join(s.dir, "out"), map[string]string{"node1": "1", "node3": "1"})
}

func TestHeavyFetchInSlurm(t *testing.T) {
	testenv.Heavy(t)
	s, _ := separateSite(t)
	s.cluster.StartSlurm(t, testcluster.SlurmNode{CPUs: 1}, testcluster.SlurmNode{CPUs: 1})
	s.writeRandom("data", 1, 1<<20, 1)
	const script = `mkdir out; ` + checksum + ` >out/$(hostname)`
	s.command("salloc", "-N2", testenv.Build(t, "cmd/gorun"), "--sync", "--fetch", "out", "sh", "-c", script).begin().wantExit(0)
	want := s.ownChecksum() + "\n"
	wantFiles(t, filepath.Join(s.dir, "out"), map[string]string{"node1": want, "node2": want})
}
