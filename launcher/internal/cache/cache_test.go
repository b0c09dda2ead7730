package cache

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

var oldAgent, newAgent = agentPrefix + strings.Repeat("0", 64), agentPrefix + strings.Repeat("1", 64)

// agedCache returns a cache in which only newAgent was used lately.
func agedCache(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	for _, name := range []string{oldAgent, newAgent, "partial-x", "notes", "work/result"} {
		path := filepath.Join(dir, name)
		must(t, cmp.Or(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o400)))
	}
	for _, name := range listed(t, dir) {
		if name != newAgent {
			age(t, filepath.Join(dir, name))
		}
	}
	return dir
}

func TestPruneRemovesOnlyWhatGorunPutThereLongAgo(t *testing.T) {
	dir := agedCache(t)
	Prune(dir)
	want := []string{newAgent, "notes", "pruned", "work", "work/result"}
	if got := listed(t, dir); !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestHeldEntriesSurvive(t *testing.T) {
	for name, hold := range map[string]func(t *testing.T, path string){
		"locked": func(t *testing.T, path string) {
			t.Cleanup(Hold(path))
			age(t, path) // as if the job had been suspended since
		},
		"on another host": func(_ *testing.T, path string) { Hold(path)() },
	} {
		t.Run(name, func(t *testing.T) {
			dir := agedCache(t)
			hold(t, filepath.Join(dir, oldAgent))
			Prune(dir)
			if !slices.Contains(listed(t, dir), oldAgent) {
				t.Error("the agent was pruned")
			}
		})
	}
}

func TestPruneLooksOnceADay(t *testing.T) {
	dir := agedCache(t)
	Prune(dir)
	age(t, filepath.Join(dir, newAgent))
	Prune(dir)
	if !slices.Contains(listed(t, dir), newAgent) {
		t.Error("it looked again at once")
	}
	age(t, filepath.Join(dir, lastPruned))
	Prune(dir)
	if slices.Contains(listed(t, dir), newAgent) {
		t.Error("it did not look again later")
	}
}

func age(t *testing.T, path string) {
	t.Helper()
	must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-lifetime-day)))
}

func listed(t *testing.T, dir string) (names []string) {
	t.Helper()
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error {
		names = append(names, name)
		return err
	}))
	return names[1:]
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
