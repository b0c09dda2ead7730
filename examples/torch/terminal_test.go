package torch_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// debugScript meets a NaN in rank 0 alone, and later stops in rank 1. Each rank has a bar, and rank 1 asks for a token.
const debugScript = `
import getpass, os, pathlib, torch, torch.distributed as dist
from tqdm import tqdm
dist.init_process_group("gloo")
rank = dist.get_rank()
pathlib.Path(f"{__file__}.{rank}.pid").write_text(str(os.getpid()))
if rank == 1:
    print("the token has", len(getpass.getpass("token: ")), "letters")
loader = torch.utils.data.DataLoader(range(6), num_workers=1 if rank == 0 else 0)
for step in tqdm(loader, desc=f"rank {rank}", position=rank):
    loss = torch.tensor(float("nan") if rank == 0 and step == 2 else 1.0)
    if loss.isnan():
        breakpoint()
    if rank == 0 and step == 1:
        tqdm.write("saved")
    dist.all_reduce(loss)
dist.breakpoint(1)
dist.destroy_process_group()
`

func (d desk) typeLine(line string) { d.shell(`tmux send-keys -l "$1"; tmux send-keys Enter`, line) }

// interruptDebugger types Ctrl-C at the prompt of a rank of debugScript.
func (d desk) interruptDebugger(script string, rank int) {
	d.t.Helper()
	d.shell("tmux send-keys x")
	d.await(`\(Pdb\) x *\n`) // the rank has the keyboard, so Ctrl-C will not end the job
	// Python overlooks a signal that comes before it has gone back to waiting for a key.
	const awaitKey = `cd "/proc/$(cat "$0")"; until grep -q '^State:.S' status && ! grep -q futex wchan; do sleep 0.02; done`
	d.shell(`timeout 120 sh -c "$1" "$2"; tmux send-keys C-c`, awaitKey, fmt.Sprintf("%s.%d.pid", script, rank))
}

func TestHeavyDebuggerInARankOnAnotherHost(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	testenv.Program(t, "tmux")
	python, c := testenv.Tool(t, "torch2", "bin", "python"), testcluster.Start(t, testcluster.Names(3)...)
	d, script := desk{t, c}, filepath.Join(t.TempDir(), "debug.py")
	if err := os.WriteFile(script, []byte(debugScript), 0o644); err != nil {
		t.Fatal(err)
	}
	d.shell("cp .ssh/id_ed25519 key")
	d.logIn()
	d.enter(fmt.Sprintf("gorun -H node2,node3 --no-gpu --torch %s %s; echo status $?", python, script))

	d.await(`rank 1 on node3 has the keyboard.*\ntoken:`)
	d.typeLine("secret")
	d.await(`(?s)the token has 6 letters.*rank 0 on node2 has the keyboard.*\n\(Pdb\) *\n`)
	d.shell(`tmux send-keys -l "p los, step"; tmux send-keys -N 6 Left; tmux send-keys s Enter`)
	d.await(`\(Pdb\) p loss, step *\n\(tensor\(nan\), tensor\(\[2\]\)\) *\n\(Pdb\) *\n`)
	d.interruptDebugger(script, 0)
	d.await(`KeyboardInterrupt-* *\n\(Pdb\) *\n`)
	d.typeLine("continue")
	d.await(`(?s)ATTENTION.*rank 1 on node3 has the keyboard.*\n\(Pdb\) *\n`)
	d.interruptDebugger(script, 1)
	d.await(`(?s)ATTENTION.*rank 1 on node3 has the keyboard.*KeyboardInterrupt-* *\n\(Pdb\) *\n`)
	d.typeLine("continue")
	d.await(`status 0`)

	screen := d.shell("tmux capture-pane -p -J")
	t.Log(strings.TrimSpace(screen))
	if strings.Contains(screen, "secret") || !regexp.MustCompile(`(?m)^saved *$`).MatchString(screen) || strings.Count(screen, ": 100%|") != 2 {
		t.Error("the screen shows the token, or lacks the written line or one last bar for each rank")
	}
	d.shell("tmux kill-server")
	c.WantIdle(t)
}
