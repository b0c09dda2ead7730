package jobtest

import (
	"fmt"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/launcher/internal/code"
)

const twoCopies = "--host=node1,node2"

// pythonSite has a project whose scripts print a value from pkg/layers.py. node1 shares the launcher's copy, and node2 has its own.
func pythonSite(t *testing.T) *site {
	testenv.Program(t, "python3")
	s := sshSite(t)
	s.write("train.py", "#!/usr/bin/env python3\nimport os, model\n# import notes\n'''\nimport notes\n'''\nprint(model.version)\n", 0o755)
	s.write("model.py", "from pkg.net import version\n", 0o644)
	s.write("notes.py", "", 0o644)
	s.write("pkg/__init__.py", "", 0o644)
	s.write("pkg/net.py", "from .layers import version\n", 0o644)
	s.write("pkg/fit.py", "from . import net\nprint(net.version)\n", 0o644)
	s.write("pkg/layers.py", "version = 'new'\n", 0o644)
	s.giveOwnCopies("node2")
	return s
}

func TestOlderModuleIsRefused(t *testing.T) {
	t.Parallel()
	s := pythonSite(t)
	s.runOn("node2", `echo other = 1 >notes.py`)
	s.gorun(twoCopies, "python3", "-B", "train.py").wantLines("new", "new")

	s.runOn("node2", `sed -i s/new/old/ pkg/layers.py`)
	for _, line := range [][]string{{"python3", "train.py"}, {"./train.py"}, {"python3", "-m", "pkg.fit"}} {
		s.gorun(append([]string{twoCopies}, line...)...).wantRefused(`node2: "pkg/layers.py" differs from the copy on head`, allowDifferent)
	}
	s.gorun(twoCopies, allowDifferent, "python3", "train.py").wantLines("new", "old")

	s.runOn("node2", `rm model.py`)
	s.gorun("check", twoCopies, "python3", "train.py").wantCheckFails(`node2: "model.py" not found`)
}

func TestModuleThatIsNotStagedIsCompared(t *testing.T) {
	t.Parallel()
	s := pythonSite(t)
	s.gorun(twoCopies, "--stage=model.py", "--stage=pkg", "./train.py").wantLines("new", "new")
	for _, line := range [][]string{{"python3", "train.py"}, {"./train.py"}} {
		s.gorun(append([]string{twoCopies, "--stage=train.py", "--stage=model.py"}, line...)...).
			wantRefused(`node2: "pkg/__init__.py" not found`)
	}
}

func TestRestartRunsOneVersionOfAModule(t *testing.T) {
	t.Parallel()
	s := pythonSite(t)
	s.write("edit.py", `import os, model
if os.environ['GORUN_ATTEMPT'] == '1':
    print(model.version)
elif os.environ['GORUN_HOST'] == 'node1':
    open('model.py', 'w').write('version = "edited"')
    exit(3)
`, 0o644)
	s.giveOwnCopies("node3")
	j := s.gorun("--host=node1,node3", "--max-restarts=1", "python3", "edit.py").begin()
	if j.status() == 0 || j.stdout.String() != "" {
		t.Errorf("two versions were run:\n%s", j)
	}
	wantAll(t, j.stderr.String(), `node1: "model.py" differs from the copy that the job started with`)
}

func TestArgumentOfAPythonScriptIsNotCode(t *testing.T) {
	t.Parallel()
	s := pythonSite(t)
	s.write("out.py", "", 0o644) // node2 lacks it
	s.gorun(twoCopies, "python3", "train.py", "--out", "out.py").wantLines("new", "new")
}

// The limit shows whether gorun has followed the imports, which it must not do for a shared script.
func TestHeavyModuleLimitAppliesOnlyToSeparateCopies(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	s := pythonSite(t)
	s.write("large.py", "if False: import many.m0\nprint('ran')\n", 0o644)
	for i := range code.MaxModules + 1 {
		s.write(fmt.Sprintf("many/m%d.py", i), fmt.Sprintf("from . import m%d\n", i+1), 0o644)
	}
	s.giveOwnCopies("node3")
	s.gorun("-H", "node1", "python3", "large.py").wantLines("ran")
	s.gorun("-H", "node3", "python3", "large.py").wantRefused("node3: ", "more than 5000", allowDifferent)
	s.runOn("head", "rm many/m5000.py")
	s.gorun("-H", "node3", "python3", "large.py").wantLines("ran")
}
