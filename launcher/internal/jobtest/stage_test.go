package jobtest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// stagingSite returns a site whose node2 and node3 share a home directory, and cannot see gorun's directory.
func stagingSite(t *testing.T) *site {
	t.Parallel()
	s := sshSite(t)
	s.hideDirectory("node2")
	s.hideDirectory("node3")
	return s
}

// inDirectory makes the job start in a directory below the site's.
func (j *job) inDirectory(dir string) *job {
	j.Dir = filepath.Join(j.site.dir, dir)
	return j
}

func TestOneWorkingDirectoryForEachDirectory(t *testing.T) {
	s := stagingSite(t)
	const train = "echo step >>checkpoint; echo $(wc -l <checkpoint) $(ls)\n"
	for _, name := range []string{"a/train.sh", "a/shard", "b/train.sh", "b/shard"} {
		s.write(name, train, 0o755)
	}
	run := func(dir string) *job { return s.gorun("-H", "node2", "--stage", ".", "./train.sh").inDirectory(dir) }
	run("a").wantLines("1 checkpoint shard train.sh")
	run("b").wantLines("1 checkpoint shard train.sh")
	s.write("a/train.sh", "# edited\n"+train, 0o755)
	s.runOn("head", `rm a/shard`)
	j := run("a").wantLines("2 checkpoint train.sh")

	said := regexp.MustCompile(`node2: ranks left files in (.*)`).FindStringSubmatch(j.stderr.String())
	if said == nil || strings.Contains(said[1], "cache") {
		t.Fatalf("gorun does not name a lasting place:\n%s", j)
	}
	if got := s.cluster.Shell(t, "node2", `cat "$1/checkpoint"`, said[1]); got != "step\nstep\n" {
		t.Errorf("the checkpoint holds %q", got)
	}
}

func TestWritingToAStagedFileChangesNoOtherJobsInput(t *testing.T) {
	s := stagingSite(t)
	s.write("a/input", "original\n", 0o644)
	s.write("b/input", "original\n", 0o644)
	s.write("b/other", "", 0o644)
	// The second job runs while the first is waiting to read.
	goOn := filepath.Join(s.cluster.Home, "go")
	reader := s.gorun("-H", "node2", "--stage", ".", "sh", "-c", `echo up >&2; until [ -e "$0" ]; do sleep 0.05; done; cat input`, goOn).inDirectory("b")
	reader.begin().await("up", 1)
	s.gorun("-H", "node2", "--stage", ".", "sh", "-c", `echo written >input; touch "$0"`, goOn).inDirectory("a").begin().wantExit(0)
	if got := reader.wantExit(0).stdout.String(); got != "original\n" {
		t.Errorf("the other job read %q", got)
	}

	j := s.gorun("-H", "node2", "--stage", ".", "cat", "input").inDirectory("a").wantLines("original")
	said := regexp.MustCompile(`moved to (.*)`).FindStringSubmatch(j.stderr.String())
	if said == nil || s.cluster.Shell(t, "node2", `cat "$1/input"`, said[1]) != "written\n" {
		t.Errorf("what the rank wrote was not kept:\n%s", j)
	}
}

func TestStagingChangesNoFileOfARunningJob(t *testing.T) {
	s := stagingSite(t)
	s.write("config", "first\n", 0o644)
	stage := func(args ...string) *job {
		return s.gorun(append([]string{"-H", "node2,node3", "--stage", "config"}, args...)...)
	}
	first := stage("sh", "-c", `echo up; until grep -q second config; do sleep 0.05; done`).begin().await("up", 2)
	stage("cat", "config").wantLines("first", "first")
	s.write("config", "second\n", 0o644)
	stage("cat", "config").wantRefused(`"config"`, "running job", "--replace-staged")
	stage("--replace-staged", "cat", "config").wantLines("second", "second")
	first.wantCleanExit(0)
}

func TestStagingALongName(t *testing.T) {
	s := stagingSite(t)
	name := strings.Repeat("n", 255)
	s.write(name+"/"+name, "found\n", 0o644)
	s.gorun("-H", "node2", "--stage", name, "cat", name).inDirectory(name).wantLines("found")
}

func TestHeavyStagingManyEmptyFilesOften(t *testing.T) {
	testenv.Heavy(t)
	s := stagingSite(t)
	for i := range 4000 {
		s.write(fmt.Sprintf("tree/%d", i), "", 0o644)
	}
	for round := range 17 {
		if err := os.WriteFile(filepath.Join(s.dir, "tree/round"), fmt.Append(nil, round), 0o644); err != nil {
			t.Fatal(err)
		}
		s.gorun("-H", "node2", "--stage", "tree", "sh", "-c", "echo $(ls tree | wc -l) $(cat tree/round)").wantLines(fmt.Sprint(4001, round))
	}
}

func TestAnEditKeepsTheCheckpointOnAHostWithItsOwnCopy(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	const train = "echo step >>checkpoint; wc -l <checkpoint\n"
	s.write("train.sh", train, 0o755)
	s.giveOwnCopies("node2")
	for i, script := range []string{train, "# edited\n" + train, train} {
		s.write("train.sh", script, 0o755)
		s.gorun("-H", "node2", "--stage", "train.sh", "./train.sh").wantLines(fmt.Sprint(i + 1))
	}
	s.gorun("-H", "node1", "--stage", "train.sh", "pwd").wantLines(s.dir) // it shares the directory
}
