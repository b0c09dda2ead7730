package jobtest

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// busySite returns a site with one GPU, which a job holds until free is called, and with a script that runs another.
func busySite(t *testing.T) (s *site, free func()) {
	s = recordingSite(t)
	s.env = append(s.env, fakenvml.Env(t, map[string]fakenvml.Host{fakenvml.AnyHost: fakenvml.WithGPUs(1)})...)
	s.env = append(s.env, "GORUN_CLAIM_SCOPE="+s.dir)
	s.write("job.sh", "sh step.sh", 0o644)
	s.write("step.sh", "echo A", 0o644)
	holder := s.detach("sleep 1000")
	return s, func() { s.printed("stop", holder) }
}

func TestCodeMustStayAsItIsWhileAJobWaits(t *testing.T) {
	large := "echo A\n" + strings.Repeat("# filler\n", 50_000)
	for name, c := range map[string]struct {
		flag, file, before, after string
		output                    string // empty if the job is refused
	}{
		"script":       {"-n=1", "job.sh", "echo A", "echo B", ""},
		"module":       {"-n=1", "step.sh", "echo A", "echo B", ""},
		"large":        {"-n=1", "job.sh", large, strings.Replace(large, "A", "B", 1), ""},
		"saved again":  {"-n=1", "job.sh", large, large, "A\n"},
		"another file": {"-n=1", "other.sh", "echo A", "echo B", "A\n"},
		"in place":     {"--stage=job.sh", "job.sh", "echo A", "echo B", ""},
		"allowed":      {"--allow-different-programs", "step.sh", "echo A", "echo B", "B\n"},
	} {
		t.Run(name, func(t *testing.T) {
			s, free := busySite(t)
			s.write(c.file, c.before, 0o644)
			j := s.bare("--gpu-busy=wait", c.flag, "sh", "job.sh").begin().await("waiting, as", 1)
			s.write(c.file, c.after, 0o644)
			free()
			if c.output == "" {
				j.wantExit(2, `"`+c.file+`" has changed`, "copy of the directory", "--allow-different-programs")
			} else {
				j.wantExit(0)
			}
			if told := strings.Contains(j.stderr.String(), `do not change "job.sh"`); j.stdout.String() != c.output || told == (name == "allowed") {
				t.Error(j)
			}
		})
	}
}

func TestEditablePackageMustStayAsItIsWhileAJobWaits(t *testing.T) {
	s, free := busySite(t)
	s.write("env/bin/python3", "#!/bin/sh", 0o755)
	s.env = append(s.env, "PATH="+s.dir+"/env/bin:"+os.Getenv("PATH"))
	s.write("env/lib/python3.12/site-packages/net.pth", s.dir+"/src", 0o644)
	s.write("src/net.py", "version = 1", 0o644)
	j := s.bare("--gpu-busy=wait", "python3", "-m", "net").begin().await("waiting, as", 1)
	s.write("src/net.py", "version = 2", 0o644)
	free()
	j.wantExit(2, `src/net.py" has changed`)
}

func TestSweepRecordsTheCodeThatATaskRanAfterWaiting(t *testing.T) {
	s, free := busySite(t)
	sweep := func() *job { return s.bare("sweep", "--dir=runs", "sh", "job.sh", ":::", "1").begin() }
	j := sweep().await("waiting, as", 1)
	s.write("step.sh", "echo B", 0o644)
	free()
	j.wantExit(0)
	sweep().wantExit(0, "nothing was run")
	s.write("step.sh", "echo A", 0o644)
	sweep().wantExit(2, `"step.sh" has changed`)
}

func TestHeavySyncedCodeMayBeEditedWhileAJobWaits(t *testing.T) {
	testenv.Heavy(t)
	s, _ := separateSite(t)
	s.cluster.Setenv(t, "node1", append(fakenvml.Env(t, map[string]fakenvml.Host{"node1": fakenvml.WithGPUs(1)}), s.env...)...)
	s.write("job.sh", "#!/bin/sh\nsh step.sh", 0o755)
	s.write("step.sh", "echo A", 0o644)
	holder := s.gorun("-H", "node1", "sh", "-c", "echo ready; sleep 1000").begin().await("ready", 1)
	j := s.gorun("-H", "node1", "--sync", "--gpu-busy=wait", "./job.sh").begin().await("waiting, as", 1)
	s.write("job.sh", "#!/bin/sh\necho B", 0o755)
	s.write("step.sh", "echo B", 0o644)
	holder.signal(syscall.SIGTERM).status()
	if j.wantExit(0); j.stdout.String() != "A\n" {
		t.Error(j)
	}
}

func TestHeavyFinishedSweepKnowsTheHostsCode(t *testing.T) {
	testenv.Heavy(t)
	s, _ := separateSite(t)
	s.write("job.sh", "#!/bin/sh\nsh step.sh", 0o755)
	s.write("step.sh", "echo A", 0o644)
	synced := func() *job {
		return s.gorun("sweep", "-H", "node1", "--dir=synced", "--sync", "./job.sh", ":::", "1").begin()
	}
	synced().wantExit(0)
	synced().wantExit(0, "nothing was run")
	s.write("step.sh", "echo B", 0o644)
	s.write("job.sh", "#!/bin/sh\nsh step.sh again", 0o755)
	synced().wantExit(2, `"./job.sh", "step.sh" have changed`)

	// Only the host has this script.
	s.cluster.Shell(t, "node1", `mkdir -p "$1"; echo true >"$1/own.sh"`, s.dir)
	own := func() *job { return s.gorun("sweep", "-H", "node1", "--dir=own", "sh", "own.sh", ":::", "1").begin() }
	own().wantExit(0)
	own().wantExit(0, "nothing was run")
	s.runOn("node1", "echo false >own.sh")
	own().wantExit(2, `"own.sh" has changed`)
}
