package jobtest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// Each print is several writes, and the ranks exit as if killed, without flushing.
func TestPythonsLinesAreNeitherLostNorMixed(t *testing.T) {
	t.Parallel()
	const lines = 500
	script := fmt.Sprintf("import os\nfor i in range(%d): print('rank', os.environ['GORUN_RANK'], 'line', i)\nos._exit(0)", lines)
	j := localSite(t).gorun(sixRanks, "--torch", testenv.Program(t, "python3"), "-c", script)
	j.Env = slices.DeleteFunc(j.Env, func(entry string) bool { return strings.HasPrefix(entry, "PYTHONUNBUFFERED=") })
	j.begin().wantCleanExit(0)
	var want strings.Builder
	for i := range 6 * lines {
		fmt.Fprintln(&want, "rank", i/lines, "line", i%lines)
	}
	if !slices.Equal(sortedLines(j.stdout.String()), sortedLines(want.String())) {
		t.Errorf("lines are missing or damaged\n%s", j)
	}
}

func TestWhenPythonIsUnbuffered(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	const script = `echo "[${PYTHONUNBUFFERED-unset}]"`
	run := func(j *job) *job {
		j.Env = slices.DeleteFunc(j.Env, func(entry string) bool { return strings.HasPrefix(entry, "PYTHONUNBUFFERED=") })
		return j.begin().wantCleanExit(0)
	}
	run(s.script(script)).wantPrinted("[unset]", 6)
	run(s.script(script, "--torch")).wantPrinted("[1]", 6)
	run(s.script(script, "--torch", "--unset=PYTHONUNBUFFERED")).wantPrinted("[unset]", 6)
	s.env = append(s.env, "PYTHONUNBUFFERED=")
	s.script(script, "--torch").begin().wantCleanExit(0).wantPrinted("[]", 6)
}
