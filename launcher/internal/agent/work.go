package agent

import (
	"maps"
	"os"
	"slices"

	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// addWork counts what each rank's processes have done, so that the launcher can tell a rank that only waits.
func (s *step) addWork(rows []wire.RankReport, tree proctree.Tree) {
	hasOrphans := s.attempt.hasOrphans(tree)
	for i := range rows {
		rows[i].HostHasOrphans = hasOrphans
		if first, alive := proctree.Read(rows[i].PID); alive {
			rows[i].Work = countWork(append(tree.Below(first.PID), first))
		}
	}
}

// hasOrphans reports whether the agent has adopted a process, as it does those that an exited rank has left.
func (t *attempt) hasOrphans(tree proctree.Tree) bool {
	isRank := map[int]bool{}
	for _, r := range t.allRanks() {
		isRank[int(r.pid.Load())] = true
	}
	return slices.ContainsFunc(tree[os.Getpid()], func(child proctree.Process) bool { return !isRank[child.PID] })
}

func countWork(processes []proctree.Process) *wire.Work {
	work := &wire.Work{CPUTicks: map[int]int{}}
	for _, p := range processes {
		moved, err := p.BytesMoved()
		if err != nil && !proctree.Dying(p.PID) {
			return nil
		}
		work.Bytes += moved
		maps.Copy(work.CPUTicks, p.CPUTicksByThread())
	}
	return work
}
