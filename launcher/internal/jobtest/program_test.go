package jobtest

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

const allowDifferent = "--allow-different-programs"

// giveOwnCopies gives each host its own copy of the site's directory, as it is at present.
func (s *site) giveOwnCopies(hosts ...string) {
	for _, host := range hosts {
		s.cluster.Shell(s, host, `cd "$1"; mount -t tmpfs none "$1"; cp -R . "$1"`, s.dir)
	}
}

// runOn runs a script on a host, in its view of the site's directory.
func (s *site) runOn(host, script string) {
	s.Helper()
	s.cluster.Shell(s, host, `cd "$1"; `+script, s.dir)
}

// wantRefused checks that the job ends with status 2, and that no rank has printed anything.
func (j *job) wantRefused(messages ...string) {
	j.site.Helper()
	j.begin().wantExit(2, messages...)
	if j.stdout.String() != "" {
		j.site.Errorf("a rank ran:\n%s", j)
	}
}

// wantLines checks that the job succeeds, and prints these lines in any order.
func (j *job) wantLines(lines ...string) *job {
	j.site.Helper()
	if got := sortedLines(j.begin().wantExit(0).stdout.String()); !slices.Equal(got, lines) {
		j.site.Errorf("got %q, want %q\n%s", got, lines, j)
	}
	return j
}

// wantCheckFails checks that `gorun check` fails, and that its table's remedies hold the messages.
func (j *job) wantCheckFails(messages ...string) {
	j.site.Helper()
	wantAll(j.site.T, j.begin().wantExit(1).stdout.String(), messages...)
}

// writeBinary writes a copy of echo that ends in a megabyte of padding and then a mark.
func (s *site) writeBinary(name, mark string) {
	echo, err := os.ReadFile("/bin/echo")
	if err != nil {
		s.Fatal(err)
	}
	s.write(name, string(echo)+strings.Repeat("\x00", 1<<20)+mark, 0o755)
}

func TestOlderScriptIsRefused(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	script := s.write("train.sh", "#!/bin/sh\necho new\n", 0o755)
	s.giveOwnCopies("node2", "node3")
	s.gorun("-H", "node1,node2,node3", "./train.sh").wantLines("new", "new", "new")

	s.runOn("node2", `cp -p train.sh before; sed -i s/new/old/ train.sh; touch -r before train.sh`)
	for _, line := range [][]string{{"./train.sh"}, {script}, {"sh", "-e", "train.sh"}, {"env", "A=1", "./train.sh"}} {
		s.gorun(append([]string{"-H", "node1,node2"}, line...)...).wantRefused("node2: ", `train.sh" differs`, "--stage", allowDifferent)
	}
	s.gorun("-H", "node2", "./train.sh").wantRefused("differs from the copy on head")
	s.gorun("check", "-H", "node1,node2", "./train.sh").wantCheckFails(`node2: "./train.sh" differs`)
	s.gorun("-H", "node1,node2", allowDifferent, "./train.sh").wantLines("new", "old")
	s.gorun("-H", "node1,node2", "tail", "-n1", "./train.sh").wantLines("echo new", "echo old")
	s.gorun("-H", "node1", "./train.sh", ":", "-H", "node2", "echo", "other").wantLines("new", "other")
}

func TestBuildsAreComparedByContent(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	s.writeBinary("app", "1")
	s.giveOwnCopies("node2", "node3")
	const all = "--host=node1,node2,node3"
	s.gorun(all, "./app", "ran").wantLines("ran", "ran", "ran")

	s.runOn("node3", `truncate -s -1 app; printf 2 >>app`)
	s.gorun(all, "./app", "ran").wantRefused(`gorun: node3: "./app" differs`)

	// The same two builds, as a system program.
	s.runOn("node3", `mount --bind app /bin/echo`)
	s.gorun(all, "echo", "ran").wantLines("ran", "ran", "ran")
	s.gorun(all, "/bin/echo", "ran").wantLines("ran", "ran", "ran")

	// Where gorun's own host has no copy, the hosts are compared with each other.
	s.runOn("head", `rm app`)
	s.gorun("-H", "node2,node3", "./app", "ran").wantRefused(`node3: "./app" differs from the copy on node2`)
}

func TestSharedProgramIsNotRead(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	s.writeBinary("app", "")
	if err := os.Truncate(filepath.Join(s.dir, "app"), 1<<40); err != nil { // reading this would outlast waitTimeout
		t.Skip("this file system has no sparse files:", err)
	}
	s.gorun("-H", "node1,node2", "./app", "ran").wantLines("ran", "ran")
}

func TestRestartRunsOneVersion(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	// Attempt 0 runs its argument, and fails.
	s.write("train.sh", `[ $GORUN_ATTEMPT = 1 ] || { eval "$1"; exit 3; }; echo new $GORUN_HOST`, 0o755)
	s.giveOwnCopies("node1", "node2", "node3")
	s.runOn("node2", `sed -i s/new/old/ train.sh`)
	const restart, loseHost = "--max-restarts=1", `kill -KILL $PPID`
	s.gorun("-H", "node1,node2,node3", "-n", "1", "--spares", restart, "./train.sh", loseHost).wantLines("new node3")

	j := s.gorun("-H", "node1,node3", restart, "./train.sh", `[ $GORUN_HOST = node3 ] || exec sleep 90; sed -i s/new/old/ train.sh`).begin()
	if j.status() == 0 || j.stdout.String() != "" || !strings.Contains(j.stderr.String(), `node3: "./train.sh" differs`) {
		t.Errorf("a copy that changed during the job was run:\n%s", j)
	}
}

func TestRestartAfterAnEditOfASharedScript(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	s.write("train.sh", `echo 'echo edited' >next; mv next train.sh; exit 3`, 0o644)
	s.gorun("-n", "1", "--max-restarts=1", "sh", "train.sh").wantLines("edited")
}

func TestMissingScriptStartsNoRank(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "python3")
	s := sshSite(t)
	s.write("train.py", "print('ran')\n", 0o644)
	s.giveOwnCopies("node2")
	s.runOn("node2", `rm train.py`)
	line := []string{"-H", "node1,node2", "--nproc-per-node=1", "train.py"}
	s.gorun(append([]string{"check"}, line...)...).wantCheckFails(`node2: "train.py" not found`)
	s.gorun(append([]string{"--max-restarts=2"}, line...)...).wantRefused(`node2: "train.py" not found`, "--stage")
	s.gorun("-H", "node1", "--nproc-per-node=1", "typo.py").wantRefused(`node1: "typo.py" not found`)
}

func TestMissingPythonEnvironmentIsRefused(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	s.write("env/bin/python3", "#!/bin/sh\necho inside\n", 0o755)
	s.write("system/python3", "#!/bin/sh\necho outside\n", 0o755)
	s.write("run.sh", "#!/bin/sh\npython3\n", 0o755)
	s.runOn("node2", `mount -t tmpfs none env`)
	prefix := filepath.Join(s.dir, "env")
	activated := func(variable string, args ...string) *job {
		j := s.gorun(args...)
		j.Env = append(j.Env, variable+"="+prefix, "PATH="+prefix+"/bin:"+s.dir+"/system:"+os.Getenv("PATH"))
		return j
	}
	const both, venv = "--host=node1,node2", "VIRTUAL_ENV"
	activated("CONDA_PREFIX", both, "python3").wantRefused("node2: ", prefix, "--unset CONDA_PREFIX")
	activated(venv, both, "./run.sh").wantRefused("node2: ", prefix, "--unset VIRTUAL_ENV")
	activated(venv, both, "sh", "-c", "cd /; python3").wantRefused(prefix)
	activated(venv, "check", both, "python3").wantCheckFails("node2: ", prefix)
	activated(venv, both, "hostname").wantLines("node1", "node2")
	activated(venv, both, "--unset", venv, "python3").wantLines("inside", "outside")
}

func TestFileInAMissingDirectoryIsRefused(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	for _, dir := range []string{s.dir, s.cluster.Home} {
		s.cluster.Shell(t, "head", `cd "$1"; echo 'echo ran; echo lost >result.txt' >train.sh; chmod +x train.sh; echo kept >result.txt`, dir)
	}
	s.hideDirectory("node2")
	for _, line := range [][]string{{"./train.sh"}, {"dd", "if=/dev/null", "of=result.txt"}, {"sh", "-c", "echo ran | tee result.txt"}} {
		s.gorun(append([]string{"-H", "node1,node2"}, line...)...).wantRefused("node2: there is no directory "+s.dir, "--stage", "--wdir")
	}
	s.gorun("check", "-H", "node2", "--stage", "train.sh", "./train.sh").begin().wantExit(0)
	s.runOn("head", `rm result.txt`)
	s.gorun("-H", "node2", "sh", "-c", "echo lost >result.txt").wantRefused(`names "result.txt"`)
	s.gorun("check", "-H", "node2", "./train.sh").wantCheckFails("node2: there is no directory")
	if text, _ := os.ReadFile(filepath.Join(s.cluster.Home, "result.txt")); string(text) != "kept\n" {
		t.Errorf("~/result.txt holds %q", text)
	}
	s.gorun("-H", "node1,node2", "hostname").wantLines("node1", "node2")
	s.gorun("-H", "node2", "--wdir", s.cluster.Home, "./train.sh").wantLines("ran")
}

func TestHostsKeepTheirInterfacesAndAddresses(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	s.cluster.Setenv(t, "node1", append(slices.Clone(s.env), "NCCL_SOCKET_IFNAME=ib1", "VLLM_HOST_IP=10.77.0.1")...)
	show := func(flags ...string) *job {
		j := s.gorun(append(flags, "-H", "head,node1,node2", "sh", "-c", `echo $GORUN_HOST $NCCL_SOCKET_IFNAME $VLLM_HOST_IP`)...)
		j.Env = append(j.Env, "NCCL_SOCKET_IFNAME=ib0", "VLLM_HOST_IP=10.77.0.254")
		return j
	}
	show().wantLines("head ib0 10.77.0.254", "node1 ib1 10.77.0.1", "node2 ib0")
	show("-x", "NCCL_SOCKET_IFNAME", "-x", "VLLM_HOST_IP=::").wantLines("head ib0 ::", "node1 ib0 ::", "node2 ib0 ::")
}

func TestCodeInAShellCommandIsCompared(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	s.write("sub/train.sh", "echo new\n", 0o644)
	s.writeBinary("sub/app", "new")
	s.giveOwnCopies("node2")
	s.runOn("node2", "echo echo old >sub/train.sh; echo old >>sub/app")
	for _, text := range []string{`cd sub && sh "train.sh" 2>&1`, "cd " + s.dir + "/sub; echo starting; ./app"} {
		s.gorun("-H", "node1,node2", "sh", "-c", text).wantRefused("node2", "differs", allowDifferent)
	}
}

func TestCodeBehindWrappersIsCompared(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	s.write("run.sh", "#!/bin/sh\ncd $(dirname $0)/sub\n[ $GORUN_HOST != head ] || sh plot.sh\nsh train.sh data\n", 0o755)
	s.write("sub/train.sh", "cat $1\n", 0o644)
	s.write("sub/plot.sh", "", 0o644)
	s.write("sub/data", "one\n", 0o644)
	s.giveOwnCopies("node2")
	const both = "--host=node1,node2"
	s.runOn("node2", "echo two >sub/data; rm sub/plot.sh")
	s.gorun(both, "./run.sh").wantLines("one", "two")

	s.runOn("node2", "echo echo old >sub/train.sh")
	s.gorun(both, "./run.sh").wantRefused("node2: ", `sub/train.sh" differs`, allowDifferent)
	s.gorun(both, "-x", "SOURCE="+s.dir+"/sub", "sh", "-c", "cd $SOURCE; sh train.sh data").wantRefused("node2: ", `train.sh" differs`)
}

func TestSharedScriptWithModulesInPythonPathIsCompared(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	s.write("train.py", "#!/bin/sh\nexec echo ran\nimport model\n", 0o755)
	s.write("lib/model.py", "new", 0o644)
	line := []string{"-H", "node1,node2", "-x", "PYTHONPATH=" + s.dir + "/lib", "./train.py"}
	s.gorun(line...).wantLines("ran", "ran")
	s.runOn("node2", "mount -t tmpfs none lib; printf old >lib/model.py")
	s.gorun(line...).wantRefused("node2: ", `lib/model.py" differs`)
}

func TestCommandsThatNeedNeitherTheDirectoryNorTheVenvRun(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	s.write("train.py", "", 0o644)
	s.write("venv/bin/python3", "#!/bin/sh\n", 0o755)
	s.hideDirectory("node2")
	venv := filepath.Join(s.dir, "venv")
	s.gorun("-H", "node2", "-x", "VIRTUAL_ENV="+venv, "-x", "PATH="+venv+"/bin:/usr/bin:/bin", "which", "sh", "python3", "train.py").
		begin().wantExit(1) // which finds no train.py
	s.gorun("-H", "node2", "sh", "-c", "cd /tmp && echo train.py").wantLines("train.py")
}
