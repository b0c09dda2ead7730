package code

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// mappedFile returns a file and its content. Writes to that after the first leave the stamp as it is, as do writes within
// one tick of a file system's clock.
func mappedFile(t *testing.T, size int) (path string, content []byte) {
	fd, err := unix.MemfdCreate("m.py", unix.MFD_CLOEXEC)
	must(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	must(t, unix.Ftruncate(fd, int64(size)))
	content, err = unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	must(t, err)
	t.Cleanup(func() { _ = unix.Munmap(content) })
	return fmt.Sprint("/proc/self/fd/", fd), content
}

func TestSourceIsReadAgainUntilItsStampHasSettled(t *testing.T) {
	path, content := mappedFile(t, len("import a"))
	synctest.Test(t, func(t *testing.T) { // its clock is years behind the file's times
		var cache sourceCache
		for _, step := range []struct {
			wait          time.Duration
			written, want string
		}{{0, "b", "b"}, {0, "c", "c"}, {SettleTime / 2, "d", "d"}, {SettleTime, "e", "e"}, {0, "f", "e"}} {
			time.Sleep(step.wait)
			copy(content, "import "+step.written)
			if got := cache.read(path).imports; !slices.Equal(got, []string{step.want}) {
				t.Errorf("after writing %s: got %q, want %s", step.written, got, step.want)
			}
		}
	})
}

func TestChangesToSettledModulesAreNoticed(t *testing.T) {
	for name, change := range map[string]map[string]string{
		"an edit of the same size": {"b.py": "x = 2"},
		"another import":           {"a.py": "import c, later"},
		"a new module":             {"later.py": ""},
		"a package that hides one": {"b/__init__.py": ""},
		"another sys.path":         {"train.py": "sys.path.insert(0, 'two')\nimport a, d"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := writeFiles(t, map[string]string{
				"train.py": "sys.path.insert(0, 'one')\nimport a, d", "a.py": "import b, later", "b.py": "x = 1", "c.py": "",
				"one/d.py": "", "two/d.py": "",
			})
			args := []string{"python3", "train.py"}
			command := Command{Program: wire.Program{Args: args}, WorkDir: dir, Getenv: func(string) string { return "" }}
			describe := func() string { return fmt.Sprint(ExamineWithModules([]Command{command}).Modules) }
			synctest.Test(t, func(t *testing.T) {
				describe()
				time.Sleep(2 * SettleTime)
				before := describe()
				for file, text := range change {
					path := filepath.Join(dir, file)
					must(t, os.MkdirAll(filepath.Dir(path), 0o700))
					must(t, os.WriteFile(path, []byte(text), 0o600))
					must(t, os.Chtimes(path, time.Now(), time.Now())) // the file system's clock may not have moved
				}
				var names []wire.CodeName
				for _, module := range command.Modules(Words(args)[len(Words(args))-1], nil) {
					names = append(names, module.CodeName)
				}
				if got, want := describe(), fmt.Sprint(ExamineModules(names, dir).Files); got != want || got == before {
					t.Errorf("got %s\nwant %s\nbefore the change: %s", got, want, before)
				}
			})
		})
	}
}

func TestSourceCacheIsBounded(t *testing.T) {
	var cache sourceCache
	entry := cachedSource{source: source{imports: []string{strings.Repeat("x", maxCachedBytes/10)}}}
	for i := range 25 {
		cache.store(fmt.Sprint(i), entry)
		if len(cache.byPath) > 10 {
			t.Fatalf("it holds %d entries, each with a tenth of the limit", len(cache.byPath))
		}
	}
	held := len(cache.byPath)
	for range 25 {
		cache.store("24", entry)
	}
	if len(cache.byPath) != held {
		t.Errorf("replacing one of %d entries left %d", held, len(cache.byPath))
	}
}
