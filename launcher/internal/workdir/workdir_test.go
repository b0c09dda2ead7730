package workdir

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/listing"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A tree maps names to contents.
type tree map[string]string

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// stage does an agent's part, and returns the names of the files that were sent.
func stage(t *testing.T, d Dir, contents tree, trees ...string) (sent []string, release func(), err error) {
	t.Helper()
	var files []wire.File
	for _, name := range slices.Sorted(maps.Keys(contents)) {
		source := filepath.Join(d.base, "..", "..", hex.EncodeToString([]byte(name))) // the same in every job
		must(t, os.WriteFile(source, []byte(contents[name]), 0o600))
		hash, err := code.HashFile(t.Context(), source)
		must(t, err)
		files = append(files, wire.File{Name: name, Source: source, Blob: wire.Blob{Size: int64(len(contents[name])), Hash: hash}})
	}
	u, err := d.Begin()
	must(t, err)
	defer u.Close()
	parts := listing.Encode(files, "/")
	var blobs []wire.Blob
	for _, part := range parts {
		blobs = append(blobs, wire.Blob{Hash: part.Hash})
	}
	intact := u.Intact(blobs)
	parts = slices.DeleteFunc(parts, func(part listing.Part) bool { return slices.Contains(intact, part) })
	missing, err := u.Plan(parts, &wire.Staging{Trees: trees}, false)
	if err != nil {
		return nil, nil, err
	}
	for _, f := range missing {
		must(t, u.Install(f, f.Source))
		sent = append(sent, f.Name)
	}
	use, err := u.Finish(rand.Text())
	must(t, err)
	return sent, use.Release, nil
}

// runJob stages files for a job that ends at once.
func runJob(t *testing.T, d Dir, contents tree) (sent []string) {
	t.Helper()
	sent, release, err := stage(t, d, contents)
	must(t, err)
	release()
	return sent
}

func writeAsRank(t *testing.T, d Dir, contents tree) {
	t.Helper()
	for name, content := range contents {
		must(t, os.WriteFile(filepath.Join(d.Path(), name), []byte(content), 0o600))
	}
}

func wantTree(t *testing.T, dir string, want tree) {
	t.Helper()
	got := tree{}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, child fs.DirEntry, err error) error {
		if err != nil || child.IsDir() {
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, name))
		got[name] = string(content)
		return err
	}))
	if !maps.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOnlyChangesAreSent(t *testing.T) {
	d := For(t.TempDir(), "head", "/project")
	runJob(t, d, tree{"same": "1", "edited.py": "1", "deleted": "1", "file": "1", "dir/a": "1"})
	before, err := os.Stat(filepath.Join(d.Path(), "edited.py"))
	must(t, err)
	next := tree{"same": "1", "edited.py": "2", "file/a": "1", "dir": "1"}
	if sent := runJob(t, d, next); !slices.Equal(sent, []string{"dir", "edited.py", "file/a"}) {
		t.Errorf("sent %q", sent)
	}
	wantTree(t, d.Path(), next)
	after, err := os.Stat(filepath.Join(d.Path(), "edited.py"))
	must(t, err)
	if after.ModTime().Unix() <= before.ModTime().Unix() {
		t.Error("Python would take the edited file for the old one")
	}
	if (&Use{Dir: d}).HasResults(nil) {
		t.Error("staged files count as results")
	}
}

func TestAgeingKeepsWhatRanksWrote(t *testing.T) {
	root := t.TempDir()
	old, recent, running := For(root, "head", "/old"), For(root, "head", "/recent"), For(root, "other", "/old")
	runJob(t, old, tree{"app": "1", "data/a": "1", "changed": "1"})
	written := tree{"changed": "2", "data/result": "3", "fetched": "4"}
	writeAsRank(t, old, written)
	_, release, err := stage(t, running, tree{"app": "1"})
	must(t, err)
	defer release()
	runJob(t, recent, tree{"app": "1"})

	// A later job stages a copy of a file that a rank wrote.
	runJob(t, old, tree{"app": "1", "data/a": "1", "fetched": "4"})
	for _, d := range []Dir{old, running} {
		must(t, os.Chtimes(d.join(runningName), time.Time{}, time.Now().AddDate(0, -2, 0)))
	}
	Prune(root)
	wantTree(t, old.Path(), written)
	wantTree(t, recent.Path(), tree{"app": "1"})
	wantTree(t, running.Path(), tree{"app": "1"})
}

func TestRunningJobKeepsItsFiles(t *testing.T) {
	d := For(t.TempDir(), "head", "/project")
	_, release, err := stage(t, d, tree{"app": "1", "data/a": "1", "data/b": "1"}, "data")
	must(t, err)
	defer release()
	runJob(t, d, tree{"other": "1"})
	for name, contents := range map[string]tree{"data/a": {"data/a": "2", "data/b": "1"}, "data/b": {"data/a": "1"}} {
		if _, _, err := stage(t, d, contents, "data"); !errors.Is(err, InUseError{name}) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	wantTree(t, d.Path(), tree{"app": "1", "data/a": "1", "data/b": "1", "other": "1"})
}

func TestLostListLosesNoFile(t *testing.T) {
	d := For(t.TempDir(), "head", "/project")
	runJob(t, d, tree{"same": "1", "edited": "1"})
	must(t, os.WriteFile(d.join(listName), []byte("damaged"), 0o600))
	if sent := runJob(t, d, tree{"same": "1", "edited": "2"}); !slices.Equal(sent, []string{"edited"}) {
		t.Errorf("sent %q", sent)
	}
	replaced, _ := filepath.Glob(d.join(replacedName) + "/*")
	if len(replaced) != 1 {
		t.Fatalf("got %q", replaced)
	}
	wantTree(t, replaced[0], tree{"edited": "1"})
}

func TestLargeTreeIsCheckedInParts(t *testing.T) {
	d, contents := For(t.TempDir(), "head", "/project"), tree{}
	for i := range 600 {
		contents[fmt.Sprint("dir", i/50, "/", i)] = "1"
	}
	runJob(t, d, contents)
	writeAsRank(t, d, tree{"dir0/result": "1"})
	must(t, os.Chmod(filepath.Join(d.Path(), "dir2/100"), 0o600))
	writeAsRank(t, d, tree{"dir2/100": "2"})
	must(t, os.Remove(filepath.Join(d.Path(), "dir6/300")))
	delete(contents, "dir4/200")
	contents["dir8/400"], contents["dir8/new"] = "2", "1"
	if sent := runJob(t, d, contents); !slices.Equal(sent, []string{"dir2/100", "dir6/300", "dir8/400", "dir8/new"}) {
		t.Errorf("sent %q", sent)
	}
	contents["dir0/result"] = "1"
	wantTree(t, d.Path(), contents)
}

func TestKilledUpdateKeepsItsFiles(t *testing.T) {
	d := For(t.TempDir(), "head", "/project")
	runJob(t, d, tree{"same": "1", "edited": "1"})
	source := filepath.Join(t.TempDir(), "source")
	must(t, os.WriteFile(source, []byte("2"), 0o600))
	hash, err := code.HashFile(t.Context(), source)
	must(t, err)
	added := wire.File{Name: "added", Blob: wire.Blob{Hash: hash, Size: 1}}
	u, err := d.Begin()
	must(t, err)
	u.Intact(nil)
	_, err = u.Plan(listing.Encode([]wire.File{added}, "/"), &wire.Staging{}, false)
	must(t, err)
	must(t, u.Install(added, source))
	u.changed = false // a process that is killed saves nothing
	u.Close()

	runJob(t, d, tree{"same": "1", "edited": "1"})
	wantTree(t, d.Path(), tree{"same": "1", "edited": "1"})
}

func TestTalliesNoticeWhatRanksAdd(t *testing.T) {
	d := For(t.TempDir(), "head", "/project")
	runJob(t, d, tree{"a": "1", "dir/b": "1"})
	use := &Use{Dir: d, count: 2}
	for range 2 { // the second time from the tallies
		if !use.looksUntouched() {
			t.Error("staged files count as results")
		}
	}
	writeAsRank(t, d, tree{"dir/result": "1"})
	must(t, os.Chtimes(filepath.Join(d.Path(), "dir"), time.Time{}, time.Now().Add(-time.Hour))) // as if an earlier job had written it
	if use.looksUntouched() {
		t.Error("a result goes unnoticed")
	}
}

func TestEditedFileIsNewerThanWhatRanksBuilt(t *testing.T) {
	d := For(t.TempDir(), "head", "/project")
	runJob(t, d, tree{"edited.c": "1"})
	built := time.Now().Add(-5 * time.Second)
	must(t, os.Chtimes(filepath.Join(d.Path(), "edited.c"), time.Time{}, built.Add(-time.Minute)))
	next := tree{"edited.c": "2", "added.c": "1"}
	runJob(t, d, next)
	for name := range next {
		info, err := os.Stat(filepath.Join(d.Path(), name))
		must(t, err)
		if !info.ModTime().After(built) {
			t.Errorf("make would not compile %s", name)
		}
	}
}

func TestAddedFileLeavesASweepItsFiles(t *testing.T) {
	d := For(t.TempDir(), "head", "/project")
	runJob(t, d, tree{"app": "1"})
	sweep := d.readComplete()[0]
	for i, contents := range []tree{{"app": "1", "added": "1"}, {"app": "2"}} {
		runJob(t, d, contents)
		use := d.Join(sweep)
		if (use != nil) != (i == 0) {
			t.Fatalf("after %q, a task gets %v", contents, use)
		}
		if use != nil {
			use.Release()
		}
	}
}

func TestFileInPlaceOfADirectoryIsMovedAside(t *testing.T) {
	d := For(t.TempDir(), "head", "/project")
	_, release, err := stage(t, d, tree{"app": "1"})
	must(t, err)
	writeAsRank(t, d, tree{"logs": "result"})
	must(t, os.Symlink(t.TempDir(), filepath.Join(d.Path(), "data")))
	next := tree{"app": "1", "data/a": "1", "logs/deep/a": "1"}
	if _, _, err := stage(t, d, next); !errors.Is(err, InUseError{"data"}) {
		t.Errorf("under a running job: %v", err)
	}
	release()
	runJob(t, d, next)
	wantTree(t, d.Path(), next)
	if moved, _ := filepath.Glob(d.join(replacedName) + "/*/*"); len(moved) != 2 {
		t.Errorf("moved %q", moved)
	}
}

func TestPythonsCacheIsOverwritten(t *testing.T) {
	d := For(t.TempDir(), "head", "/project")
	const name = "net/__pycache__/a.pyc"
	runJob(t, d, tree{name: "first"})
	writeAsRank(t, d, tree{name: "the rank's"})
	runJob(t, d, tree{name: "second"})
	wantTree(t, d.Path(), tree{name: "second"})
	if _, err := os.Stat(d.join(replacedName)); err == nil {
		t.Error("the rank's file was moved aside")
	}
}
