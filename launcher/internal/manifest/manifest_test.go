package manifest

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func TestWhatSyncLists(t *testing.T) {
	testenv.Program(t, "git")
	t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	const commit = `git add -A; git -c user.name=a -c user.email=a@example.org commit -qm first`
	for name, c := range map[string]struct {
		script  string
		request Request
		want    []string
	}{
		"no repository": {script: `echo '*.log' >.gitignore; touch a a.log; mkfifo pipe`, want: []string{".gitignore", "a"}},
		"tracked, deleted and ignored": {
			script: `git init -q; touch kept.log deleted; git add .; rm deleted; echo '*.log' >.git/info/exclude; touch new new.log`,
			want:   []string{"kept.log", "new"},
		},
		"below the top":      {script: `git init -q ..; echo b >../.gitignore; touch a b ../c`, want: []string{"a"}},
		"ignored altogether": {script: `git init -q ..; echo '*' >../.gitignore; touch a`, want: []string{"a"}},
		"submodule and nested repository": {
			script: `git init -q; git init -q sub; (cd sub; echo b >.gitignore; touch a b; ` + commit + `); git add sub; git init -q nested; touch nested/c`,
			want:   []string{"nested/c", "sub/.gitignore", "sub/a"},
		},
		"odd names": {script: `touch -- -a 'b c' "$(printf 'd\n\377')"`, want: []string{"-a", "b c", "d\n\xff"}},
		"links": {
			script: `touch a ../outside; ln -s a in; ln -s ../outside out; ln -s /absent absolute; ln -s . loop`,
			want:   []string{"a", "absolute -> /absent", "in -> a", "loop -> .", "out"},
		},
		"--stage follows a link": {
			script: `mkdir ../data; touch ../data/a; ln -s ../data data`, request: Request{Paths: []string{"data"}}, want: []string{"data/a"},
		},
		"outputs": {
			script:  `git init -q; mkdir out; touch out/tracked; git add .; touch out/new outer`,
			request: Request{Outputs: []string{"out/", ".", ""}}, want: []string{"out/tracked", "outer"},
		},
		"an interpreter elsewhere": {script: `touch a`, request: Request{Programs: []string{"/bin/sh"}}, want: []string{"a"}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "project")
			if output, err := exec.Command("sh", "-ec", `mkdir "$0"; cd "$0"; `+c.script, dir).CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, output)
			}
			c.request.Sync = true
			m, err := NewLister(dir).List(t.Context(), c.request)
			if err != nil {
				t.Fatal(err)
			}
			var got []string
			for _, f := range m.Files {
				if f.Link != "" {
					f.Name += " -> " + f.Link
				}
				got = append(got, f.Name)
			}
			if !slices.Equal(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
