package main

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

var (
	torchrunLines = flag.Int("torchrun.lines", 6, "how many lines to run under each release of torchrun")
	torchrunSeed  = flag.Uint64("torchrun.seed", 1, "the seed of those lines")
)

// torchReleases are the environments of PyTorch 2.8 and 2.14.
var torchReleases = []string{"torch2", "torch2.14"}

// A torchrunLine is a command line, and the circumstances in which it is run.
type torchrunLine struct {
	Args, Env  []string
	OnTerminal bool
	Signal     syscall.Signal // sent once all ranks have started, if it is not 0
	ranks      int
	given      map[string]string // the value of each flag, however it was spelt
}

// newTorchrunLine returns a line that torchrun accepts, for a host with four GPUs.
func newTorchrunLine(random *rand.Rand, isLatest bool) torchrunLine {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	l := torchrunLine{OnTerminal: random.IntN(2) == 0, ranks: 1 + random.IntN(3), given: map[string]string{}}
	give := func(name, value string, abbreviations ...string) {
		l.given[name] = value
		word := "--" + pick(append(abbreviations, name, strings.ReplaceAll(name, "-", "_"))...)
		switch form := random.IntN(5); {
		case form == 0 && len(l.Args) > 0:
			l.Env = append(l.Env, "PET_"+strings.ToUpper(strings.ReplaceAll(name, "-", "_"))+"="+map[bool]string{true: "1"}[value == ""]+value)
		case value == "":
			l.Args = append(l.Args, word)
		case form < 3:
			l.Args = append(l.Args, word+"="+value)
		default:
			l.Args = append(l.Args, word, value)
		}
	}
	sometimes := func(name, value string, abbreviations ...string) {
		if random.IntN(6) == 0 {
			give(name, value, abbreviations...)
		}
	}

	switch random.IntN(3) {
	case 0:
		give("standalone", "", "standal")
	case 1:
		give("nnodes", pick("1", "1:1"), "nnode")
		fallthrough
	default: // a port of the kernel's choice, where the default would be 29500
		give("rdzv-backend", "c10d", "rdzv-back")
		give("rdzv-endpoint", "localhost:0", "rdzv_end")
		sometimes("rdzv-id", "night")
	}
	if l.ranks > 1 || random.IntN(2) == 0 {
		give("nproc-per-node", strconv.Itoa(l.ranks), "nproc-per", "nproc_per")
	}
	give("local-addr", "127.0.0.1")
	sometimes("role", "trainer", "rol")
	sometimes("monitor-interval", "0.05", "monitor-int")
	sometimes("log-dir", "logs", "log-d")
	sometimes("tee", pick("0", "1", "3"))
	sometimes("redirects", pick("0", "2", "3", "0:3"), "redirect")
	sometimes("local-ranks-filter", "0", "local-ranks")
	if isLatest {
		sometimes("virtual-local-rank", "", "virtual_local")
		sometimes("shutdown-timeout", "20", "shutdown-t")
		sometimes("signals-to-handle", "SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1", "signals-to")
		sometimes("log-line-prefix-template", "${rank}: ")
		sometimes("duplicate-stdout-filters", "loss,lr")
	}
	ending := pick("success", "success", "failure", "restart", "signal")
	switch ending {
	case "restart":
		give("max-restarts", pick("1", "3"), "max-restart")
	case "signal":
		l.Signal = []syscall.Signal{syscall.SIGINT, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}[random.IntN(5)]
	}
	l.Env = append(l.Env, "ENDING="+ending)
	for _, entry := range []string{
		"CUDA_VISIBLE_DEVICES=" + pick("1,2,3", "3,1,0", "2,3,0,1"), "OMP_NUM_THREADS=3", "TORCH_NCCL_ASYNC_ERROR_HANDLING=0",
		"RANK=9", "MASTER_PORT=1", "WORLD_SIZE=9", "MINE=a b=c",
	} {
		if random.IntN(4) == 0 {
			l.Env = append(l.Env, entry)
		}
	}

	program := pick("probe.py", "probe.py", "probe", "./probe.py")
	switch program {
	case "probe":
		l.Args = append(l.Args, pick("-m", "--module", "--mod"))
	case "./probe.py":
		give("no-python", "", "no-py")
	}
	if random.IntN(8) == 0 {
		l.Args = append(l.Args, "--")
	}
	l.Args = append(l.Args, program)
	for range random.IntN(5) {
		l.Args = append(l.Args, pick("--", "--", ":", "", "a b", "--layers=12", "--help", "-n", "4", "--standalone", "'é\"", "*",
			"${local_rank}", "cuda:$local_rank", "$local_ranks", "$${local_rank}", "${rank}", "$$"))
	}
	return l
}

// A difference is one fact about a run that is not the same under the two launchers. A fact that is absent is "".
type difference struct {
	torchrunLine
	fact, torchrun, gorun string
}

func (d difference) isAbout(pattern string) bool {
	return regexp.MustCompile(`(?:^|: )(?:` + pattern + `)$`).MatchString(d.fact)
}

func (d difference) hasLogFlag() bool {
	isOn := func(name string) bool { return d.given[name] != "" && d.given[name] != "0" }
	return isOn("tee") || isOn("redirects") || d.given["local-ranks-filter"] != ""
}

// allowedDifferences has an entry for each row of the table in docs/migrating.md. It is nil for a row that no line here reaches.
var allowedDifferences = map[string]func(difference) bool{
	"without `--nnodes`":                                             nil,
	"a line with no flag that only torchrun has":                     nil,
	"`--nnodes MIN:MAX`":                                             nil,
	"more ranks than GPUs":                                           nil,
	"input from a pipe or a file":                                    nil,
	"a GPU that others use":                                          nil,
	"a program that does not end in `.py`":                           nil,
	"a program that sets `MASTER_PORT`, or names a `tcp://` address": nil,
	"`MASTER_ADDR`, `MASTER_PORT`, and `TORCHELASTIC_RUN_ID` without `--rdzv-id`": func(d difference) bool {
		return d.gorun != "" && (d.isAbout(`\$MASTER_(ADDR|PORT)`) || d.isAbout(`\$TORCHELASTIC_RUN_ID`) && d.given["rdzv-id"] == "")
	},
	"`OMP_NUM_THREADS`, unless set": func(d difference) bool {
		return d.isAbout(`\$OMP_NUM_THREADS`) && !slices.Contains(d.Env, "OMP_NUM_THREADS=3") && d.gorun != ""
	},
	"other variables": func(d difference) bool {
		const added = `\$(GORUN_\w+|GOMAXPROCS|PYTHONUNBUFFERED|CUDA_DEVICE_ORDER|PWD|(APPTAINER|SINGULARITY)_ENV_FILE)`
		return d.torchrun == "" && d.isAbout(added) || d.gorun == "" && d.isAbout(`\$TORCHELASTIC_(ERROR_FILE|SIGNALS_TO_HANDLE)`)
	},
	"`$$` in an argument that does not name `local_rank`": func(d difference) bool {
		return d.isAbout("arguments") && d.torchrun == strings.ReplaceAll(d.gorun, "'$$'", "'$'")
	},
	"`--tee`, `--redirects` and `--local-ranks-filter`": func(d difference) bool {
		isNarrowedByTag := d.isAbout("stdin has the size") && d.given["tee"] != "" && d.gorun == "(107, 33)"
		return d.hasLogFlag() && (d.isAbout(`std(out|err) (is a terminal|has the size)`) || d.isAbout(`<std.*>`) && d.gorun != "" || isNarrowedByTag)
	},
	"a failed rank": func(d difference) bool { return d.isAbout("status") && d.torchrun == "1" && d.gorun == "7" },
	"a signal": func(d difference) bool {
		return d.isAbout("status") && d.Signal != 0 && d.torchrun == "1" && d.gorun == strconv.Itoa(128+int(d.Signal))
	},
}

func TestAllowedDifferencesFromTorchrunAreThoseOfTheManual(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(testenv.Root(), "docs", "migrating.md"))
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "| | torchrun | gorun | why |\n|---|---|---|---|\n")
	table, _, _ = strings.Cut(table, "\n\n")
	var rows []string
	for row := range strings.SplitSeq(table, "\n") {
		cells := strings.Split(strings.Trim(row, "| "), " | ")
		if len(cells) != 4 {
			t.Errorf("this row gives no reason: %s", row)
		}
		rows = append(rows, cells[0])
	}
	slices.Sort(rows)
	if allowed := slices.Sorted(maps.Keys(allowedDifferences)); !slices.Equal(rows, allowed) {
		t.Errorf("the manual lists %q,\nand the test allows %q", rows, allowed)
	}
}

func TestHeavyLinesAgreeWithTorchrun(t *testing.T) {
	testenv.Heavy(t)
	gorun := testenv.Build(t, "cmd/gorun")
	for i, release := range torchReleases {
		t.Run(release, func(t *testing.T) {
			t.Parallel()
			python := testenv.Tool(t, release, "bin", "python3")
			torchrun, home := startTorchrunServer(t, python), t.TempDir()
			env := append(fakenvml.Env(t, map[string]fakenvml.Host{fakenvml.AnyHost: fakenvml.WithGPUs(4)}),
				"PATH="+filepath.Dir(python)+":/usr/bin:/bin", "HOME="+home, "TMPDIR="+home, "GORUN_CLAIM_SCOPE="+home, "LANG=C.UTF-8", "TERM=xterm")
			used := map[string]int{}
			for n := range *torchrunLines {
				line := newTorchrunLine(rand.New(rand.NewPCG(*torchrunSeed, uint64(2*n+i))), release == "torch2.14")
				want, torchrunSaid := observe(t, torchrun, line, env)
				got, gorunSaid := observe(t, startProgram(gorun), line, env)
				if unexplained := compareFacts(line, want, got, used); unexplained != nil {
					t.Errorf("line %d, %#v:\n%s\ntorchrun wrote:\n%.600s\ngorun wrote:\n%.600s", n, line, strings.Join(unexplained, "\n"), torchrunSaid, gorunSaid)
				}
			}
			t.Logf("%d lines; the facts that differed for each reason: %v", *torchrunLines, used)
		})
	}
}

// compareFacts returns the differences that are not allowed, and counts the others in used.
func compareFacts(line torchrunLine, torchrun, gorun map[string]string, used map[string]int) (unexplained []string) {
	all := maps.Clone(torchrun)
	maps.Copy(all, gorun)
facts:
	for _, fact := range slices.Sorted(maps.Keys(all)) {
		d := difference{line, fact, torchrun[fact], gorun[fact]}
		if d.torchrun == d.gorun {
			continue
		}
		for row, allows := range allowedDifferences {
			if allows != nil && allows(d) {
				used[row]++
				continue facts
			}
		}
		unexplained = append(unexplained, fmt.Sprintf("%s is %q, and under torchrun %q", fact, d.gorun, d.torchrun))
	}
	return unexplained
}

func TestHeavyStoreOutlivesRankZeroAndAnswersAsPyTorchs(t *testing.T) {
	testenv.Heavy(t)
	gorun := testenv.Build(t, "cmd/gorun")
	for _, release := range torchReleases {
		t.Run(release, func(t *testing.T) {
			t.Parallel()
			cmd := exec.Command(gorun, "--no-gpu", "--nproc-per-node=2", "--max-restarts=1", "--restart-delay=0", "--timeout=120", "testdata/torchrun/store.py")
			cmd.Env = []string{"PYTHON_EXEC=" + testenv.Tool(t, release, "bin", "python3"), "HOME=" + t.TempDir()}
			if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "alike\n") {
				t.Errorf("%v\n%s", err, out)
			}
		})
	}
}

func TestHeavyOnlyOneRankImportsMPI4Py(t *testing.T) {
	testenv.Heavy(t)
	gorun := testenv.Build(t, "cmd/gorun")
	const script = "import os\nif os.environ['RANK'] == '1':\n  from mpi4py import MPI\n  print('size', MPI.COMM_WORLD.size)"
	for _, library := range []string{"mpi4py-mpich5", "mpi4py-openmpi5"} {
		t.Run(library, func(t *testing.T) {
			t.Parallel()
			python := testenv.Tool(t, library, "bin", "python3")
			cmd := exec.Command(gorun, "--no-gpu", "--nproc-per-node=2", "--timeout=120", python, "-Werror", "-c", script)
			cmd.Env = []string{"PATH=" + filepath.Dir(python) + ":/usr/bin:/bin", "HOME=" + t.TempDir()}
			if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "size 1\n") {
				t.Errorf("%v\n%s", err, out)
			}
		})
	}
}
