package torch_test

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// A desk is a user's own machine, the head, from which a terminal in tmux logs in to node1 with a forwarded agent.
type desk struct {
	t       *testing.T
	cluster *testcluster.Cluster
}

func (d desk) shell(script string, args ...string) string {
	d.t.Helper()
	return d.cluster.Shell(d.t, testcluster.Head, `cd; tmux() { command tmux -S tmux.sock -f /dev/null "$@"; }; `+script, args...)
}

func (d desk) logIn() {
	d.t.Helper()
	d.shell(`tmux new-session -d -x 150 -y 200 ssh-agent sh -c 'ssh-add -q key && exec ssh -A -t node1 "PS1=ready: PATH=$0:/usr/bin:/bin sh"' "$1"`,
		filepath.Dir(testenv.Build(d.t, "cmd/gorun")))
	d.await("ready:")
}

func (d desk) enter(line string) {
	d.shell(`tmux send-keys -l "clear; $1"; tmux send-keys Enter`, line)
}

// await waits until the screen matches a pattern.
func (d desk) await(pattern string) {
	d.t.Helper()
	wanted := regexp.MustCompile(pattern)
	for deadline := time.Now().Add(waitTimeout); ; time.Sleep(100 * time.Millisecond) {
		screen := d.shell("tmux capture-pane -p -J")
		if wanted.MatchString(screen) {
			return
		}
		if time.Now().After(deadline) {
			d.t.Fatalf("the screen lacks %q:\n%s", pattern, strings.TrimSpace(screen))
		}
	}
}

func TestHeavyDetachedTrainingOutlivesTheLogin(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	testenv.Program(t, "tmux")
	python, c := testenv.Tool(t, "torch2", "bin", "python"), testcluster.Start(t, testcluster.Names(3)...)
	gorun, d := testenv.Build(t, "cmd/gorun"), desk{t, c}
	d.shell("mv .ssh/id_ed25519 key") // so that node1 can log in to the others only through the forwarded agent

	d.logIn()
	d.enter(fmt.Sprintf("gorun -d --name night -H node2,node3 --no-gpu --grace 1h --torch %s %s --save-every=2 --workers=0 --pause=0.2; echo status $?",
		python, example("train.py")))
	d.await(`(?m)^\w{8} *\nstatus 0`)
	kill(t, c, testcluster.Head, func(testcluster.Process) bool { return true }) // tmux, the agent and the client
	c.WantIdleBut(t, func(p testcluster.Process) bool { return p.Host != "node1" || p.Args[0] == "gorun" })

	d.logIn()
	d.enter("gorun jobs")
	d.await(`night +running .* node1 `)
	d.enter("gorun logs --follow night")
	d.await(`saved step 2,`)
	d.shell("tmux send-keys C-c")
	d.enter("gorun attach night")
	d.await(`(?s)attached to job.*saved step 6,`)
	d.shell("tmux send-keys C-c")
	d.await(`(?s)goes on.*ready:`) // until it has exited, attach may read what is typed

	// Another login node that shares the home sees the job.
	wantElsewhere := regexp.MustCompile(`(?s)night +running .* node1 `)
	if table := c.Shell(t, "node2", `"$1" jobs`, gorun); !wantElsewhere.MatchString(table) {
		t.Errorf("node2 lists\n%s", table)
	}

	d.enter("gorun stop night; echo stop gave $?; gorun wait night; echo wait gave $?")
	d.await(`(?s)stop gave 0.*wait gave 143`)
	d.enter("gorun logs night")
	d.await("ranks 0-1 exited with status 143") // as the script does after saving on SIGTERM

	// The last step that the log names is the one in the checkpoint, and no earlier line is missing.
	log := c.Shell(t, "node1", `"$1" logs --rank 0 night 2>/dev/null`, gorun)
	const readStep = `import sys, torch; print(torch.load(sys.argv[1])["step"])`
	last, _ := strconv.Atoi(strings.TrimSpace(d.shell(`"$1" -c "$2" checkpoint.pt`, python, readStep)))
	want := "starting from step 0\n"
	for step := 1; step <= last; step++ {
		if step%2 == 0 || step == last {
			want += fmt.Sprintf(`saved step %d, loss \d\.\d{4}\n`, step)
		}
	}
	if !regexp.MustCompile(want + "$").MatchString(log) {
		t.Errorf("the checkpoint is of step %d, and the log is\n%s", last, log)
	}
	d.shell("tmux kill-server")
	c.WantIdle(t)
}
