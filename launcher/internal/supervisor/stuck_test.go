package supervisor

import (
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// peerTimeout is how long ranks wait for one that is stuck, before they time out. It exceeds some hang time-outs.
const peerTimeout = 25 * time.Second

// makeStuck makes one rank stand still, while all others wait for it and write no output.
func (w *world) makeStuck(t *truth, stuck *process) {
	stuck.stuck, t.stuck = true, true
	wait := w.upTo(peerTimeout)
	for _, m := range t.machines {
		for _, p := range m.ranks {
			p.crashed = true // none will finish
			w.after(wait+w.upTo(maxExitDelay), func() {
				if p.alive && p != stuck && !m.stopped && !m.silent {
					noticeExits(m)
					p.output.PeerError = wire.PeerTimedOut
					w.exit(m, p, exitStatus(1), 0)
				}
			})
		}
	}
}

// canMakeStuck leaves out the jobs in which nobody could tell which rank is stuck, or nothing would end it.
func (w *world) canMakeStuck(t *truth) bool {
	ranks := 0
	for _, m := range t.machines {
		ranks += len(m.ranks)
		if m.broken || slices.ContainsFunc(m.ranks, func(p *process) bool { return !p.alive || p.crashed }) {
			return false
		}
	}
	return ranks > 1 && !w.config.KeepGoing
}

func (w *world) report(m *machine, id int) wire.Inspection {
	report := wire.Inspection{ID: id}
	for _, p := range m.ranks {
		frame := stack.Frame{Language: stack.Python, Function: "work", File: "train.py"}
		if w.current().stuck && !p.stuck {
			frame = stack.Frame{Language: stack.Python, Function: "all_reduce", File: "/torch/distributed/c10d.py"}
		}
		row := wire.RankReport{Rank: p.rank, State: "exited"}
		if p.alive {
			row.PID, row.State = 1, string(stack.Sleeping)
			row.Program = stack.Process{PID: 1, Threads: []stack.Thread{{ID: 1, State: stack.Sleeping, Frames: []stack.Frame{frame}}}}
		}
		report.Ranks = append(report.Ranks, row)
	}
	return report
}
