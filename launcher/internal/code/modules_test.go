package code

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

func TestImportedNames(t *testing.T) {
	for source, want := range map[string]string{
		"import a, b.c as d":                              "a b.c",
		"from a.b import c as d, e":                       "a.b.c a.b.e",
		"from . import a\nfrom ..b import*":               ".a ..b.*",
		"from .import a":                                  ".a",
		"from a import (  # it's (b)\n b,\n c,\n)\nx = 1": "a.b a.c",
		"\ufeffimport a, \\\r\n b\r\nimport größe":        "a b größe",
		"def f():\n\tif x: import a; import b":            "a b",
		"from importlib import reimport":                  "importlib.reimport",
		"# import a\nx = 1 # ; import b":                  "",
		"'''it's\nimport a\n'''\nimport b":                "b",
		`x = "\"; import a"; y = '#'; import b`:           "b",
		"important = do_import(\n1)\nimport a":            "a",
		"x = 'unfinished\nimport a\n'''\\":                "a",
	} {
		if got := importedNames(source); !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%q: got %q, want %q", source, got, want)
		}
	}
}

func writeFiles(t *testing.T, files map[string]string) (dir string) {
	dir = t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// modulesOf returns the sorted names of the modules of all of a command's words.
func modulesOf(dir string, staged map[string]bool, args ...string) (names []string) {
	command := Command{Program: wire.Program{Args: args}, WorkDir: dir, Getenv: func(string) string { return "" }}
	for _, word := range Words(args) {
		for _, module := range command.Modules(word, staged) {
			names = append(names, module.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func TestModules(t *testing.T) {
	dir := writeFiles(t, map[string]string{
		"train.py": "import torch, a", "a.py": "import b", "b.py": "import a, train", "unrelated.py": "",
		"tools/run": "#!/usr/bin/python3\nimport a, plain.c", "tools/a.py": "", "plain/c.py": "",
		"hidden.py": "import pkg", "pkg.py": "", "pkg/__init__.py": "", "pkg/util.py": "",
		"pkg/sub/__init__.py": "", "pkg/sub/fit.py": "from ..util import f",
		"run.sh": "import a",
	})
	if err := os.Symlink("tools/run", filepath.Join(dir, "link")); err != nil {
		t.Fatal(err)
	}
	for line, want := range map[string]string{ // a ~ stands for a space within an argument
		"./train.py":                "a.py b.py",
		"torchrun train.py":         "a.py b.py",
		"tools/run":                 "plain/c.py tools/a.py",
		"python link":               "plain/c.py tools/a.py",
		"sh -c cd~tools;python~run": "tools/a.py",
		"python hidden.py":          "pkg/__init__.py",
		"python -m pkg.sub.fit":     "pkg/__init__.py pkg/sub/__init__.py pkg/sub/fit.py pkg/util.py",
		"sh run.sh":                 "",
	} {
		args := strings.Fields(line)
		args[len(args)-1] = strings.ReplaceAll(args[len(args)-1], "~", " ")
		if got := modulesOf(dir, nil, args...); !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
	if got := modulesOf(dir, map[string]bool{"a.py": true}, "python", "train.py"); !slices.Equal(got, []string{"b.py"}) {
		t.Errorf("with a.py staged, got %q", got)
	}
}

func TestSearchForModulesStopsPastTheLimit(t *testing.T) {
	files := map[string]string{}
	for i := range MaxModules + 10 {
		files[fmt.Sprintf("m%d.py", i)] = fmt.Sprintf("import m%d", i+1)
	}
	if got := len(modulesOf(writeFiles(t, files), nil, "python", "m0.py")); got != MaxModules+1 {
		t.Errorf("got %d modules", got)
	}
}

func TestFollowing(t *testing.T) {
	dir := writeFiles(t, map[string]string{
		"train.py": "import model, shared, installed", "model.py": "", "prep.py": "", "data.csv": "", "log": "",
		"lib/shared.py": "", "lib/pkg/__init__.py": "", "lib/pkg/fit.py": "import shared", "env/site-packages/installed.py": "",
		"src/fit.py": "", "bin/launch": "", "tools.sh": "$TOOLS/bin/launch train.py", "app": elfMagic, "venv/bin/python": elfMagic,
		"run.sh": "exec > >(tee log)\nif [ ! -f data.csv ]; then python prep.py; fi\n" +
			"cp data.csv /scratch\nvenv/bin/python train.py data.csv >log",
		"jobs/own.sh": `D="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"; ` +
			`export PYTHONPATH=$D/lib:$PYTHONPATH; cd /; python -m pkg.fit`,
		"jobs/outer":    "#!/usr/bin/env bash\ncd `dirname $0`\nexec bash inner.sh",
		"jobs/inner.sh": "cd ..; CMD=\"numactl -l ./app\"; $CMD; bash jobs/inner.sh",
		"update.sh":     "git rev-parse HEAD; python prep.py; sh pull.sh; python train.py",
		"pull.sh":       "git pull",
		"build.sh":      "gcc -o app app.c; echo pass >prep.py; ./app; python prep.py; cd $NOT_SET; python model.py",
	})
	for _, name := range []string{"bin/launch", "app", "venv/bin/python", "jobs/outer"} {
		if err := os.Chmod(filepath.Join(dir, name), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	for line, want := range map[string]string{ // a ~ stands for a space within an argument
		"bash run.sh":                         "model.py prep.py run.sh train.py",
		"bash jobs/own.sh":                    "jobs/own.sh lib/pkg/__init__.py lib/pkg/fit.py lib/shared.py",
		"jobs/outer":                          "app jobs/inner.sh jobs/outer",
		"bash update.sh":                      "prep.py pull.sh update.sh",
		"bash build.sh":                       "build.sh",
		"SRC=src sh -c cd~$SRC;python~fit.py": "src/fit.py",
		"launch train.py data.csv":            "model.py train.py",
		"TOOLS=" + dir + " bash tools.sh":     "model.py tools.sh train.py",
		"cat train.py":                        "",
		"PYTHONPATH=lib:env/site-packages python train.py": "lib/shared.py model.py train.py",
		"env PYTHONPATH=lib python -m pkg.fit":             "lib/pkg/__init__.py lib/pkg/fit.py lib/shared.py",
	} {
		args, env := strings.Fields(line), map[string]string{"PATH": dir + "/bin:/usr/bin:/bin"}
		if name, value, sets := strings.Cut(args[0], "="); sets {
			env[name], args = value, args[1:]
		}
		args[len(args)-1] = strings.ReplaceAll(args[len(args)-1], "~", " ")
		command := Command{Program: wire.Program{Args: args}, WorkDir: dir, Getenv: func(name string) string { return env[name] }}
		var got []string
		for _, word := range Words(args) {
			if file, _ := command.examine(word); file.Path != "" {
				got = append(got, strings.TrimPrefix(file.Path, dir+"/"))
				for _, module := range command.Modules(word, nil) {
					got = append(got, filepath.Clean(module.Name))
				}
			}
		}
		slices.Sort(got)
		if !slices.Equal(slices.Compact(got), strings.Fields(want)) {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}
