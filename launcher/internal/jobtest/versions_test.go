package jobtest

import (
	"path/filepath"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func TestEditableInstallIsCompared(t *testing.T) {
	t.Parallel()
	python := testenv.Program(t, "python3")
	s := sshSite(t)
	s.write("train.py", "import net\nprint(net.version)\n", 0o644)
	s.write("src/net/__init__.py", "version = 'new'\n", 0o644)
	s.runOn("head", python+` -m venv --without-pip venv; cd venv/lib/*/site-packages; echo "$1/src" >__editable__.net-1.pth`)
	line := []string{twoCopies, "venv/bin/python3", "-B", "train.py"}

	// node2 shares the script, but has its own environment, which leads to a checkout at another path.
	s.runOn("node2", `cp -R src other; cd venv/lib/*/site-packages; mount -t tmpfs none .; echo "$1/other" >"$PWD/__editable__.net-2.pth"`)
	s.gorun(line...).wantLines("new", "new")
	s.runOn("node2", `sed -i s/new/old/ other/net/__init__.py`)
	s.gorun(line...).wantRefused("node2: ", `src/net/__init__.py" differs`, allowDifferent)
	s.gorun(twoCopies, "venv/bin/python3", "-c", "print(1)").wantLines("1", "1")
}

func TestHeavyRemedyForAStagedEditableInstall(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	python := testenv.Program(t, "python3")
	s := sshSite(t)
	s.write("train.py", "import net\nprint(net.version)\n", 0o644)
	s.write("src/net/__init__.py", "version = 'new'\n", 0o644)
	venv := t.TempDir()
	s.runOn("head", python+` -m venv --without-pip `+venv+`; cd `+venv+`/lib/*/site-packages; echo "$1/src" >net.pth`)
	s.giveOwnCopies("node2")
	s.runOn("node2", `sed -i s/new/old/ src/net/__init__.py`)
	s.gorun(twoCopies, "--sync", venv+"/bin/python3", "-B", "train.py").wantRefused("node2: ", "add -x PYTHONPATH=src to")
	s.gorun(twoCopies, "--sync", "-x", "PYTHONPATH=src", venv+"/bin/python3", "-B", "train.py").wantLines("new", "new")
}

func TestModuleInSysPathIsCompared(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "python3")
	s := sshSite(t)
	s.write("tools/train.py", "import os, sys\nsys.path.insert(0, os.path.join(os.path.dirname(__file__), '..', 'src'))\nimport net\n", 0o644)
	s.write("src/net.py", "print('new')\n", 0o644)
	s.giveOwnCopies("node2")
	s.runOn("node2", `sed -i s/new/old/ src/net.py`)
	s.gorun(twoCopies, "python3", "tools/train.py").wantRefused("node2: ", `src/net.py" differs`)
	s.gorun(twoCopies, "--stage=tools", "--stage=src", "python3", "-B", "tools/train.py").wantLines("new", "new")
}

func TestSettingsAreCompared(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	s.write("train.sh", "echo ran\n", 0o644)
	for _, name := range []string{"conf/a.yaml", "conf/b.yaml", "shard.json", "out.yaml"} {
		s.write(name, "new\n", 0o644)
	}
	s.giveOwnCopies("node2")
	s.runOn("node2", `echo old | tee conf/a.yaml shard.json out.yaml; rm conf/b.yaml`)
	s.gorun(twoCopies, "sh", "train.sh", "--config=conf/a.yaml").wantRefused(`node2: "conf/a.yaml" differs`, allowDifferent)
	s.gorun(twoCopies, "sh", "train.sh", "conf/b.yaml", "shard.json", "-o", "out.yaml").wantLines("ran", "ran")
	s.gorun(twoCopies, "cat", "conf/a.yaml").wantLines("new", "old")
}

func TestRestartIgnoresSettingsThatTheJobWrote(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	s.write("train.sh", `[ $GORUN_ATTEMPT = 0 ] || exec echo ran; echo $GORUN_HOST >$1; cp $1 "$2/$GORUN_HOST"
until [ -e "$2/node1" ] && [ -e "$2/node2" ]; do sleep 0.02; done; exit 3`, 0o644)
	s.giveOwnCopies("node2")
	s.gorun(twoCopies, "--max-restarts=1", "sh", "train.sh", "run.yaml", t.TempDir()).wantLines("ran", "ran")
}

func TestBuildBelowTheDirectoryIsCompared(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	s.writeBinary("app", "1")
	s.writeBinary("mpi/bin/tool", "1")
	s.write("mpi/lib/libmpi.so", "", 0o644)
	s.giveOwnCopies("node2")
	s.runOn("node2", `printf 2 >>app; printf 2 >>mpi/bin/tool`)
	s.gorun(twoCopies, filepath.Join(s.dir, "app"), "ran").wantRefused("node2: ", `/app" differs`)
	s.gorun(twoCopies, filepath.Join(s.dir, "mpi/bin/tool"), "ran").wantLines("ran", "ran")
}

func TestLineThatWouldActOnTheHomeDirectoryIsRefused(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	s.cluster.Shell(t, "head", `cd "$1"; mkdir checkpoints; touch best.pt`, s.cluster.Home)
	s.hideDirectory("node2")
	for _, text := range []string{"echo rm -rf *.pt", "echo rm -rf checkpoints", "echo ran >result.txt"} {
		s.gorun("-H", "node1,node2", "sh", "-c", text).wantRefused("node2: there is no directory", "--wdir", "--sync", "--stage")
	}
	j := s.gorun("each", "-H", "node1,node2", "sh", "-c", "echo rm *.pt").begin().wantExit(255, "did not run on node2")
	if got := j.stdout.String(); got != "[node1] rm *.pt\n" {
		t.Errorf("got %q", got)
	}
	s.gorun("-H", "node2", "sh", "-c", `echo "*.pt" $((2 * 3)) 2>/dev/null`).wantLines("*.pt 6")
}
