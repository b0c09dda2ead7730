package code

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

func TestWords(t *testing.T) {
	// A ~ stands for a space within an argument, a NUL for a newline, and a ! marks a required file.
	// The program itself is left out.
	for line, want := range map[string]string{
		"python3 -u train.py data.csv":                           "train.py!",
		"/env/bin/python3.12 -X dev -Wignore train cfg.py":       "train! cfg.py",
		"python train.py --config cfg.py -o out.py":              "train.py! cfg.py",
		"./gen.py --out out.py":                                  "",
		"torchrun gen.py --out out.py":                           "gen.py",
		"python wrap.py python t.py":                             "wrap.py! python t.py",
		"python -um pkg.fit":                                     "pkg/fit.py pkg/fit/__main__.py",
		"python -mmpi4py train.py":                               "mpi4py.py mpi4py/__main__.py train.py",
		"python -c pass train.py":                                "",
		"python - train.py":                                      "",
		"python --check-hash-based-pycs never":                   "never",
		"python -m":                                              ".py /__main__.py",
		"bash -eo pipefail run ./app":                            "run! ./app",
		"bash -s run":                                            "",
		"sh -ec source~env;~A=1~exec~python~t.py":                "exec python t.py env",
		"sh -c make~&&~./app":                                    "make",
		`sh -c A="b~c"~python~'t.py'>log~2>&1`:                   "python t.py",
		"sh -c cd~a;~cd~b~&&~bash~t.sh~/x.py":                    "bash a/b/t.sh /x.py",
		"sh -c cd~$HOME/a~&&~./app":                              "~/a/./app",
		"sh -c cd~$SCRATCH~&&~./app":                             "${SCRATCH}/./app",
		"sh -c python~a.py;~D=src;~(cd~$D);~python~$D/b.py":      "python a.py src/b.py",
		"sh -c git~pull~&&~python~t.py":                          "git",
		"sh -c ./fetch.sh~&&~python~t.py":                        "./fetch.sh",
		"srun --pty python t.py":                                 "python t.py",
		"sh -c #~it's~ready\x00mkdir~-p~out;~echo~go~>&2;~./app": "./app",
		`sh -c eval~"$(conda~shell.bash~hook)";~conda~activate~x~2>/dev/null;~./app`: "./app",
		"sh -c echo~pass~>t.py;~python~t.py":                                         "python",
		"flock lock python t.py":                                                     "python t.py",
		"numactl -m 0 ./app --out=./x":                                               "./app",
		"./bind.sh python train":                                                     "python train",
		"sha256sum ./app train.py":                                                   "",
		"/bin/cp ./new ./app":                                                        "",
	} {
		args := strings.Fields(line)
		for i := range args {
			args[i] = strings.NewReplacer("~", " ", "\x00", "\n").Replace(args[i])
		}
		var got []string
		for _, word := range Words(args)[1:] {
			if word.Required {
				word.Name += "!"
			}
			if word.wrapper == "" { // TestFollowing covers the others, which depend on files
				got = append(got, word.Name)
			}
		}
		if !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func TestVersionsReadsOnlyWhatItMust(t *testing.T) {
	// Path stands for the content.
	file := func(content string, size int64, inode uint64, device string) wire.CodeFile {
		return wire.CodeFile{Path: content, Stamp: wire.Stamp{Size: size, Inode: inode, Device: device}}
	}
	for name, c := range map[string]struct {
		copies []wire.CodeFile
		reads  int32
	}{
		"a file server and its clients":     {[]wire.CodeFile{file("a", 9, 1, "server"), file("a", 9, 1, ""), file("a", 9, 1, "")}, 0},
		"different sizes":                   {[]wire.CodeFile{file("a", 9, 1, ""), file("b", 8, 2, "")}, 0},
		"a local copy of a shared file":     {[]wire.CodeFile{file("a", 9, 1, ""), file("a", 9, 1, ""), file("a", 9, 2, "disk")}, 2},
		"two disks with coinciding numbers": {[]wire.CodeFile{file("a", 9, 1, "one"), file("b", 9, 1, "two")}, 2},
	} {
		var copies []*wire.CodeFile
		for i := range c.copies {
			copies = append(copies, &c.copies[i])
		}
		var reads atomic.Int32
		versions := Versions(copies, func(i int) string { reads.Add(1); return copies[i].Path })
		for i := range copies {
			if (versions[i] == versions[0]) != (copies[i].Path == copies[0].Path) {
				t.Errorf("%s: got versions %q", name, versions)
			}
		}
		if reads.Load() != c.reads {
			t.Errorf("%s: %d files were read, want %d", name, reads.Load(), c.reads)
		}
	}
}

func TestVenvWithoutItsInterpreterIsMissing(t *testing.T) {
	venv := t.TempDir()
	if err := os.Mkdir(filepath.Join(venv, "bin"), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(filepath.Join(venv, "absent"), filepath.Join(venv, "bin/python3")); err != nil {
		t.Fatal(err)
	}
	env := map[string]string{"VIRTUAL_ENV": venv}
	command := Command{Program: wire.Program{Args: []string{"python3"}}, WorkDir: venv, Getenv: func(name string) string { return env[name] }}
	if got := Examine([]Command{command}).MissingEnvironments; !slices.Equal(got, []string{venv}) {
		t.Errorf("got %q", got)
	}
}
