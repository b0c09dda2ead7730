package sweep

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// addRuns records a run of each task. Those whose names start with "bad" fail, and those that start with "cut" never end.
func addRuns(t *testing.T, dir string, names ...string) {
	t.Helper()
	j, _, err := openJournal(Options{Dir: dir})
	must(t, err)
	for _, name := range names {
		e, log, err := j.createLog(Task{Args: []string{"run", name}})
		must(t, err)
		must(t, log.Close())
		must(t, j.recordStart(e))
		if strings.HasPrefix(name, "bad") {
			must(t, j.recordEnd(e, event.Failf(1, "it broke")))
		} else if !strings.HasPrefix(name, "cut") {
			must(t, j.recordEnd(e, nil))
		}
	}
	must(t, j.close())
}

func left(t *testing.T, dir string, names ...string) (left []string) {
	t.Helper()
	tasks, err := Remaining(Options{Dir: dir, Count: len(names), Task: func(i int) Task { return Task{Args: []string{"run", names[i]}} }})
	must(t, err)
	for task := range tasks {
		left = append(left, task.Args[1])
	}
	return left
}

func TestTasksAreKnownByTheirCommands(t *testing.T) {
	dir := t.TempDir()
	addRuns(t, dir, "a", "a", "bad", "cut", "\xff", "b")
	got, want := left(t, dir, "b", "new", "a", "cut", "a", "\xfe", "\xff", "bad", "a"), []string{"new", "cut", "\xfe", "bad", "a"}
	if !slices.Equal(got, want) {
		t.Errorf("left are %q, want %q", got, want)
	}
	past, err := readHistory(Options{Dir: dir})
	if must(t, err); len(past.unfinished) != 1 || past.unfinished[0].Command[1] != "cut" {
		t.Errorf("unfinished are %+v", past.unfinished)
	}
}

func TestLastLineMayBeCutAnywhere(t *testing.T) {
	dir := t.TempDir()
	addRuns(t, dir, "a", "b")
	path := filepath.Join(dir, resultsFile)
	whole, err := os.ReadFile(path)
	must(t, err)
	first := strings.IndexByte(string(whole), '\n')
	for _, size := range []int{0, 1, first - 1, first, first + 1, first + 2, first + 60, len(whole) - 2, len(whole) - 1} {
		must(t, os.WriteFile(path, whole[:size], 0o644))
		addRuns(t, dir, "c")
		var want []string
		if size < first {
			want = append(want, "a")
		}
		if size < len(whole)-1 {
			want = append(want, "b")
		}
		if got := left(t, dir, "a", "b", "c"); !slices.Equal(got, want) {
			t.Errorf("cut to %d bytes, left are %q, want %q", size, got, want)
		}
		mended, _ := os.ReadFile(path)
		for line := range strings.Lines(string(mended)) {
			if !json.Valid([]byte(line)) {
				t.Errorf("cut to %d bytes, the file keeps the line %q", size, line)
			}
		}
	}
	if logs, _ := os.ReadDir(filepath.Join(dir, logsFolder)); len(logs) != 11 {
		t.Errorf("11 runs have %d logs", len(logs))
	}
}

func TestStrangeJournals(t *testing.T) {
	for content, want := range map[string]string{
		`{"version":2}` + "\n": "a newer gorun", `{"loss":0.3}` + "\n": "not a sweep's file",
		"loss 0.3": "not a sweep's file", "{'loss': 0.3}\n{'loss': 0.2}": "not a sweep's file",
	} {
		dir := t.TempDir()
		must(t, os.WriteFile(filepath.Join(dir, resultsFile), []byte(content), 0o644))
		if _, _, err := openJournal(Options{Dir: dir}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", content, err, want)
		}
	}
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, resultsFile), []byte("\x00\x00\n"), 0o644))
	addRuns(t, dir, "a")
	past, err := readHistory(Options{Dir: dir})
	if must(t, err); len(past.damaged) != 1 || len(past.successes) != 1 {
		t.Errorf("a damaged line gives %+v", past)
	}
}
