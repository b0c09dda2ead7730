package foreign_test

import (
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/foreign"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/options"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// namesIn returns the first group of each match in a program's output, of which there must be many.
func namesIn(t *testing.T, pattern, program string, args ...string) []string {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Env = append(os.Environ(), "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1")
	out, _ := cmd.CombinedOutput() // some give help with a status of failure
	var names []string
	for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(out, -1) {
		names = append(names, string(match[1]))
	}
	if len(names) < 20 {
		t.Fatalf("%s %v names only %q", program, args, names)
	}
	return names
}

func TestHeavyEveryFlagOfOtherLaunchersHasARule(t *testing.T) {
	testenv.Heavy(t)
	const inHydra = `(?m)(?:^ +|/)-([a-z][a-z-]*)`
	own := gorunFlags()
	for _, names := range [][]string{
		namesIn(t, `(?m)(?:^ {0,3}|\|)--?([a-zA-Z][a-z-]*)`, testenv.Program(t, "mpirun.openmpi"), "--help", "all"),
		namesIn(t, `(?m)^\[([a-zA-Z-]+)\]`, "sed", "-E", `/^\[(usage|stream|placement.*|multiple-default-hostfiles)\]/d`, // topics that are no flags
			testenv.Tool(t, "openmpi5", "share/prte/help-prterun.txt")),
		namesIn(t, inHydra, testenv.Program(t, "mpiexec.hydra"), "--help"),
		namesIn(t, inHydra, testenv.Tool(t, "mpich5", "bin/mpiexec"), "--help"),
	} {
		for _, name := range names {
			if !foreign.IsFlag(name) && own.Find(name) == nil {
				t.Errorf("-%s has no rule", name)
			}
		}
	}
	const frameworks = "orte|rmaps|plm|ras|hwloc|oob|iof|odls|routed|rtc|errmgr|ess|filem|grpcomm|rml|regx|state|schizo"
	for _, key := range namesIn(t, `(?m)^mca:(?:`+frameworks+`):\w+:param:(\w+):value:`, testenv.Program(t, "ompi_info"), "--all", "--parsable") {
		if !foreign.HasMCARule(key) {
			t.Errorf("the MCA key %s has no rule", key)
		}
	}
	for _, name := range namesIn(t, `(?m)^((?:HYDRA|MPIEXEC)_[A-Z_]+)$`, testenv.Program(t, "strings"), testenv.Tool(t, "mpich5", "bin/mpiexec.hydra")) {
		if !foreign.HasVariableRule(name) {
			t.Errorf("$%s has no rule", name)
		}
	}
}

func gorunFlags() *flags.Set {
	set := flags.NewSet()
	for _, group := range (options.Command{Shared: options.AllFlags, Detachable: true}).Groups() {
		for _, f := range group.Flags {
			set.Add(f)
		}
	}
	return set
}

func TestRulesNameFlagsThatExist(t *testing.T) {
	own := gorunFlags()
	for _, name := range foreign.TargetFlags() {
		if f := own.Find(name); f == nil || f.Name != name {
			t.Errorf("a rule translates to --%s, which gorun lacks", name)
		}
	}
	for _, name := range foreign.MpirunFlagNames() {
		if own.Find(name) != nil {
			t.Errorf("-%s is gorun's own, so its rule is never used", name)
		}
	}
}

func TestAdviceIsOnlyForMissingFlags(t *testing.T) {
	own, seen := gorunFlags(), map[string]bool{}
	for _, name := range foreign.UnknownFlagNames() {
		if own.Find(name) != nil || seen[name] {
			t.Errorf("%s is a flag of gorun, or has two pieces of advice", name)
		}
		seen[name] = true
	}
}
