package code

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

func TestSysPath(t *testing.T) {
	for source, want := range map[string]string{ // the source is that of a/b/t.py
		`sys.path.append("/p/src")`:                                                          "/p/src",
		`sys.path.append('.'); sys.path.append("../x/")`:                                     ". ../x",
		`sys.path.insert(0, os.path.join(os.path.dirname(__file__), ".."))`:                  "a",
		"sys.path.insert(\n  1, osp.abspath(osp.join(osp.dirname(__file__), os.pardir)),\n)": "a",
		`sys.path.append(dirname(dirname(dirname(dirname(realpath(__file__))))) + "/x")`:     "../x",
		`sys.path.append(str(Path(__file__).resolve().parent.parent / "src"))`:               "a/src",
		"ROOT: Path = pathlib.Path(__file__).parents[2]\nif x: sys.path.append(str(ROOT))":   ".",
		"here = os.path.dirname(__file__)\nsys.path += [f'{here}/lib', os.getcwd()]":         "a/b/lib .",
		`sys.path = [os.environ["SRC"]] + sys.path`:                                          "/src",
		`sys.path.append(os.path.expanduser("~/lib"))`:                                       "~/lib",
		`sys.path.append(os.path.join(find(), "src"))`:                                       "",
		"d = 'x'\nd = args.dir\nsys.path.append(d)":                                          "",
		`sys.path.append(os.path.dirname(torch.__file__))`:                                   "",
		`# sys.path.append("x")`:                                                             "",
		`sys.path.append("/v/lib/site-packages")`:                                            "",
		"sys.path.append(" + strings.Repeat("(", 1e5):                                        "",
		`sys.path.append("`: "",
	} {
		var got []string
		for _, p := range sysPathPlaces(pathStatements(source), "a/b/t.py", "", func(name string) string { return map[string]string{"SRC": "/src"}[name] }) {
			got = append(got, p.path)
		}
		if !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%.100q: got %q, want %q", source, got, want)
		}
	}
}

// projectWithVenv writes files, and a venv whose site-packages has these. In both, DIR stands for the directory.
func projectWithVenv(t *testing.T, files, sitePackages map[string]string) (dir string) {
	files[".venv/pyvenv.cfg"], files[".venv/bin/python3"] = "home = /usr/bin", elfMagic
	for name, text := range sitePackages {
		files[".venv/lib/python3.12/site-packages/"+name] = text
	}
	dir = writeFiles(t, files)
	for name, text := range files {
		path := filepath.Join(dir, name)
		if strings.Contains(text, "DIR") {
			if err := os.WriteFile(path, []byte(strings.ReplaceAll(text, "DIR", dir)), 0); err != nil {
				t.Fatal(err)
			}
		}
		if strings.Contains(name, "/bin/") {
			if err := os.Chmod(path, 0o700); err != nil {
				t.Fatal(err)
			}
		}
	}
	return dir
}

func TestPlacesAreFollowed(t *testing.T) {
	dir := projectWithVenv(t, map[string]string{
		"t.py": "import net, flat.a, single, installed", "src/net/__init__.py": "from . import b, _version", "src/net/b.py": "",
		"src/net/_version.py": "", "src/net/__main__.py": "", "other/lib/__init__.py": "", "other/lib/a.py": "", "other/one.py": "",
		"tools/t.py": "import paths, late", "tools/paths.py": "sys.path.append(os.path.dirname(__file__) + '/../lib')", "lib/late.py": "",
		".venv/bin/fit": "#!DIR/.venv/bin/python3\nfrom flat import main", "run.sh": ". .venv/bin/activate; python3 -m flat.a",
	}, map[string]string{
		"__editable__.net-0.1.pth":        "# comment\nimport os\nDIR/src\n",
		"__editable___flat_0_1_finder.py": "import sys\nMAPPING: dict[str, str] = {'flat': 'DIR/other/lib', 'single': 'DIR/other/one'}\n",
		"installed.py":                    "",
	})
	const all = "other/lib/__init__.py other/lib/a.py other/one.py src/net/__init__.py src/net/b.py"
	for line, want := range map[string]string{ // a + puts the venv in PATH
		".venv/bin/python3 t.py":  all,
		"uv run t.py":             all,
		"+torchrun t.py":          all,
		".venv/bin/torchrun t.py": all,
		"python3 t.py":            "",
		"+python3 -m net":         "src/net/__init__.py src/net/__main__.py src/net/b.py",
		"uv run fit":              "other/lib/__init__.py",
		"+fit":                    "other/lib/__init__.py",
		"sh run.sh":               "other/lib/__init__.py other/lib/a.py",
		"+python3 tools/t.py":     "lib/late.py tools/paths.py",
		"+python3 -m pip list":    "",
	} {
		env := map[string]string{"PATH": dir + "/nowhere"}
		args := strings.Fields(strings.TrimPrefix(line, "+"))
		if line[0] == '+' {
			env["PATH"] = dir + "/.venv/bin"
		}
		command := Command{Program: wire.Program{Args: args}, WorkDir: dir, Getenv: func(name string) string { return env[name] }}
		var got []string
		for _, word := range Words(args) {
			for _, module := range command.Modules(word, nil) {
				got = append(got, strings.TrimPrefix(module.Name, dir+"/"))
			}
		}
		slices.Sort(got)
		if !slices.Equal(slices.Compact(got), strings.Fields(want)) {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
		if places := Examine([]Command{command}).Places; (len(places) > 0) != (line != "python3 t.py") {
			t.Errorf("%s: a host reports the places %v", line, places)
		}
	}
}

func TestPipeInSysPathIsNotWaitedFor(t *testing.T) {
	dir := writeFiles(t, map[string]string{"t.py": "sys.path.append('pipe')"})
	if err := syscall.Mkfifo(dir+"/pipe", 0o600); err != nil {
		t.Fatal(err)
	}
	command := Command{Program: wire.Program{Args: []string{"./python", "t.py"}}, WorkDir: dir, Getenv: os.Getenv}
	if places := Examine([]Command{command}).Places; len(places) != 1 {
		t.Errorf("got %v", places)
	}
}

func TestCondaEnvironmentIsFoundByItsName(t *testing.T) {
	dir := projectWithVenv(t, map[string]string{
		"t.py": "import net", "src/net.py": "", "run.sh": "conda activate ml\npython3 t.py", ".conda/environments.txt": "DIR\nDIR/envs/ml\n",
		"envs/ml/bin/python3": elfMagic, "envs/ml/lib/python3.12/site-packages/_net.pth": "\ufeffDIR/src\r\n",
	}, nil)
	t.Setenv("HOME", dir)
	for _, line := range []string{"conda run -n ml python3 t.py", "bash run.sh"} {
		if got := modulesOf(dir, nil, strings.Fields(line)...); !slices.Contains(got, dir+"/src/net.py") {
			t.Errorf("%s: got %q", line, got)
		}
	}
}

func TestOnlyAnotherProjectIsFollowedInPart(t *testing.T) {
	const size = maxLibraryModules + 10
	files := map[string]string{"t.py": "import f0, m0", "pyproject.toml": "", "framework/setup.py": ""}
	for i := range size {
		files[fmt.Sprintf("framework/f%d.py", i)] = fmt.Sprintf("import f%d", i+1)
		files[fmt.Sprintf("src/m%d.py", i)] = fmt.Sprintf("import m%d", i+1)
	}
	dir := projectWithVenv(t, files, map[string]string{"easy-install.pth": "DIR/framework\nDIR/src\n"})
	if got := len(modulesOf(dir, nil, ".venv/bin/python3", "t.py")); got != maxLibraryModules+size {
		t.Errorf("got %d modules", got)
	}
}

func TestSettings(t *testing.T) {
	for line, want := range map[string]string{ // a ~ stands for a space within an argument
		"python t.py --config conf/a.yaml --x=b.toml model=c.yml d.gin": "conf/a.yaml b.toml c.yml d.gin",
		"python t.py --deepspeed z.json ds_config.json confusion.json":  "z.json ds_config.json",
		"python t.py --data coco.yaml --data-config d.yaml node1.yaml":  "d.yaml",
		"python t.py -o a.yaml --save-config=b.yaml out/c.yaml":         "",
		"python t.py --config out/run.yaml /etc/a.conf":                 "out/run.yaml",
		"python -m fit a.yaml":                               "a.yaml",
		"accelerate launch --config_file a.yaml t.py b.yaml": "b.yaml",
		"python -m accelerate --config_file a.yaml t.py":     "",
		"numactl -l ./app a.ini":                             "a.ini",
		"conda env update -f env/a.yml":                      "",
		"sh -c cd~x;./app~a.yaml~conf/$HOSTNAME.yaml":        "x/a.yaml",
		"sh -c echo~>a.yaml;./app~a.yaml":                    "",
		"sh -c ./gen~--out~a.yaml;./app~a.yaml~b.yaml":       "b.yaml",
		"sh -c ./fit~--output_dir=x;./app~x/config.yaml":     "",
	} {
		args := strings.Fields(line)
		args[len(args)-1] = strings.ReplaceAll(args[len(args)-1], "~", " ")
		var got []string
		for _, word := range Words(args) {
			if word.IsSettings() {
				got = append(got, word.Name)
			}
		}
		if !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
	dir := writeFiles(t, map[string]string{"small.yaml": "", "large.yaml": strings.Repeat("x", smallFile+1)})
	command := Command{Program: wire.Program{Args: []string{"./app", "small.yaml", "large.yaml"}}, WorkDir: dir, Getenv: os.Getenv}
	if files := Examine([]Command{command}).Files; len(files) != 1 || files[0].Name != "small.yaml" {
		t.Errorf("got %v", files)
	}
}

func TestBuildsAndInstallations(t *testing.T) {
	isBuild := map[string]bool{
		".": true, "app": true, "bin/app": true, "build/bin/app": true, "project/bin/app": true,
		"mpi/bin/app": false, "venv/bin/app": false, "conda/pkgs/x/app": false, ".cargo/bin/app": false, "x/python3": false, "../app": false,
	}
	dir := writeFiles(t, map[string]string{
		"lib/a": "", "build/lib/a": "", "project/lib/a": "", "project/.git": "", "mpi/lib/a": "", "venv/pyvenv.cfg": "", "conda/conda-meta/a": "",
	})
	for name, want := range isBuild {
		if got := (Command{LaunchDir: dir}).isUsersBuild(filepath.Join(dir, name)); got != want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
