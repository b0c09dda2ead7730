package compat

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func TestSavedFilesGiveTheSamePlans(t *testing.T) {
	gorun := testenv.Build(t, "cmd/gorun")
	const machine = " --topology ../eb8885e/machine.json"
	for want, line := range map[string]string{
		"eb8885e/hostfile.want.json":        "map --offline --hostfile hosts.txt",
		"eb8885e/written-mapping.want.json": "map --offline --mapping written.toml",
		"eb8885e/saved-mapping.want.json":   "map --offline --mapping saved.toml" + machine,
		"eb8885e/routes.want.json":          "map --offline --host a --gpus-per-rank 2" + machine,
		"eb8885e/machine.json":              "topo" + machine,
		"cbe3a9b/rankfile.want.json":        "map --offline --host a:2,b:1 --rankfile rankfile.txt" + machine,
		"cbe3a9b/app.want.json":             "map --offline --host a:2,b:1 --app programs.txt" + machine,
		"cbe3a9b/defaults.want.json":        "map --offline --host a:2,b:2" + machine,
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			args := slices.Concat([]string{gorun}, strings.Fields(line), []string{"--format", "json"})
			if strings.Contains(want, "defaults") {
				args = slices.Insert(args, 0, "env", "GORUN_CONFIG=defaults.toml")
			}
			path := filepath.Join("testdata", want)
			if got := run(t, filepath.Dir(path), args...); !keeps(parse(t, got), parse(t, read(t, path))) {
				t.Errorf("got\n%s\nwant\n%s", got, read(t, path))
			}
		})
	}
}

func TestSavedVariablesReachTheRanks(t *testing.T) {
	t.Parallel()
	job := []string{"env", "GORUN_CONFIG=defaults.toml", testenv.Build(t, "cmd/gorun"), "--launcher", "local", "--no-gpu", "--host", "a:3"}
	if got := run(t, "testdata/cbe3a9b", append(job, "-n", "1", "printenv", "NCCL_DEBUG")...); got != "WARN\n" {
		t.Errorf("with the saved defaults, NCCL_DEBUG is %q", got)
	}
	roles := strings.Fields(run(t, "testdata/cbe3a9b", append(job, "--app", "programs.txt")...))
	slices.Sort(roles)
	if !slices.Equal(roles, []string{"manager", "worker", "worker"}) {
		t.Errorf("the app file's programs printed %q", roles)
	}
}

// The job is the one that wrote the saved report, and writes over a copy of it.
func TestReportKeepsItsFields(t *testing.T) {
	t.Parallel()
	saved, path := read(t, "testdata/cbe3a9b/report.json"), filepath.Join(t.TempDir(), "report.json")
	write(t, path, saved)
	job := exec.CommandContext(t.Context(), testenv.Build(t, "cmd/gorun"), "--launcher", "local", "--no-gpu", "--host", "a:2,b:1",
		"--report", path, "sh", "-c", "exit $((GORUN_RANK == 2 ? 3 : 0))")
	output, _ := job.CombinedOutput()
	got := read(t, path)
	varying := regexp.MustCompile(`"(message|started|ended)": *"(\\.|[^"])+"`)
	masked := func(report string) any { return parse(t, varying.ReplaceAllString(report, `"$1": "text"`)) }
	if got == saved || !keeps(masked(got), masked(saved)) {
		t.Errorf("got\n%s\nwant the like of\n%s\ngorun said\n%s", got, saved, output)
	}
}

func parse(t *testing.T, text string) (value any) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in\n%s", err, text)
	}
	return value
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
		t.Fatal(err)
	}
}

// keeps reports whether a JSON value equals an earlier one, apart from fields that have been added.
func keeps(now, before any) bool {
	switch before := before.(type) {
	case map[string]any:
		fields, ok := now.(map[string]any)
		for name, value := range before {
			ok = ok && keeps(fields[name], value)
		}
		return ok
	case []any:
		elements, ok := now.([]any)
		return ok && slices.EqualFunc(elements, before, keeps)
	}
	return now == before
}
