package code

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// filesOf returns the sorted names of the files that are compared for a command, other than Python's and run.sh.
func filesOf(dir string, args ...string) string {
	found := ExamineWithModules([]Command{{Program: wire.Program{Args: args}, WorkDir: dir, Getenv: func(string) string { return "" }}})
	var names []string
	for _, file := range slices.Concat(found.Files, found.Modules) {
		if name := filepath.Base(file.Path); file.Path != "" && !isPythonFile(name) && name != "run.sh" {
			names = append(names, name)
		}
	}
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), " ")
}

func TestSettingsOfAShellText(t *testing.T) {
	for text, want := range map[string]string{
		"python mk.py 1; python t.py --config gen.yaml":                                                     "",
		"python t.py gen.yaml; python t.py --config gen.yaml":                                               "",
		`python -c 'open("a.yaml", "w")'; python t.py --config a.yaml`:                                      "",
		"python t.py --config a.yaml; python t.py --config b.yaml":                                          "a.yaml b.yaml",
		"python t.py --config a.yaml; python mk.py --config a.yaml":                                         "a.yaml",
		"python t.py a.yaml; python mk.py a.yaml":                                                           "a.yaml",
		"cp a.yaml /tmp/x; cat a.yaml; python t.py --config a.yaml":                                         "a.yaml",
		"python mk.py --config gen.yaml":                                                                    "gen.yaml",
		"python save.py --run-config a.yaml --config b.yaml":                                                "b.yaml",
		"python save.py a.yaml b.yaml":                                                                      "b.yaml",
		"x=(\n --config a.yaml # (one)\n)\npython t.py \"${x[@]}\"":                                         "a.yaml",
		"declare -a x=(-o a.yaml); x+=(--config=b.yaml); python t.py ${x[*]}":                               "b.yaml",
		`x=(python t.py a.yaml); "${x[@]}"`:                                                                 "a.yaml",
		"for c in a.yaml b.yaml; do python t.py --config=$c; done":                                          "a.yaml b.yaml",
		"for c in a.yaml b.yaml; do python t.py --out $c; done":                                             "",
		"for c in a b; do python mk.py $c; python t.py $c.yaml; done":                                       "",
		`x=(a.yaml b.yaml); for c in "${x[@]}"; do for n in 1 2; do python t.py $c; done; done`:             "a.yaml b.yaml",
		"source s.env; . ./common.sh; python t.py a.yaml":                                                   "a.yaml common.sh s.env",
		"source s.env; python t.py a.yaml; echo N=2 >s.env; tar cf x.tar .":                                 "a.yaml",
		"python t.py >s.env; source s.env":                                                                  "",
		". .env; . env/bin/activate; . etc/profile.d/x.sh; . $PWD/local.sh":                                 "",
		strings.Repeat("for c in a.yaml b.yaml; do ", 40) + "python t.py $c" + strings.Repeat("; done", 40): "a.yaml b.yaml",
	} {
		dir := writeFiles(t, map[string]string{
			"run.sh": text, "t.py": "", "mk.py": `open("gen.yaml", "w")`, "save.py": "open(args.run_config, 'w'); open(sys.argv[1], mode='w')",
			"a.yaml": "", "b.yaml": "", "gen.yaml": "", "s.env": "", "common.sh": "update() { git pull; }",
			".env": "", "env/bin/activate": "", "etc/profile.d/x.sh": "", "local.sh": "",
		})
		for _, args := range [][]string{{"bash", "run.sh"}, {"bash", "-c", text}} {
			if got := filesOf(dir, args...); got != want {
				t.Errorf("%.100q with %s: got %q, want %q", text, args[1], got, want)
			}
		}
	}
}

func TestSettingsOfScriptsInOtherDirectories(t *testing.T) {
	elsewhere := writeFiles(t, map[string]string{"site.sh": ""})
	for text, want := range map[string]string{
		`. "$(dirname "$0")/common.sh"; . ` + elsewhere + "/site.sh":        "common.sh",
		"ROOT=$(git rev-parse --show-toplevel); python t.py $ROOT/top.yaml": "top.yaml",
		"sh gen.sh; python t.py --config gen.yaml":                          "gen.sh",
	} {
		dir := writeFiles(t, map[string]string{
			".git": "", "top.yaml": "", "jobs/run.sh": text, "jobs/common.sh": "",
			"src/t.py": "", "src/gen.sh": "python mk.py", "src/mk.py": "write('gen.yaml')", "src/gen.yaml": "",
		})
		for _, script := range []string{"../jobs/run.sh", dir + "/jobs/run.sh"} {
			if got := filesOf(dir+"/src", "bash", script); got != want {
				t.Errorf("%q in %s: got %q, want %q", text, script, got, want)
			}
		}
	}
}
