package agent

import (
	"io/fs"
	"maps"
	"os"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// addWork counts what each rank's processes have done, so that the launcher can tell a rank that only waits.
func addWork(rows []wire.RankReport, tree proctree.Tree) {
	rdmaBytes := countRDMABytes(os.DirFS("/sys/class/infiniband"))
	for i := range rows {
		if first, alive := proctree.Read(rows[i].PID); alive {
			rows[i].Work = countWork(append(tree.Below(first.PID), first), rdmaBytes)
		}
	}
}

func countWork(processes []proctree.Process, rdmaBytes uint64) *wire.Work {
	work := &wire.Work{RDMABytes: rdmaBytes, CPUTicks: map[int]int{}}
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

// countRDMABytes sums what the ports of InfiniBand and RoCE adapters have sent and received.
func countRDMABytes(adapters fs.FS) (total uint64) {
	const bytesPerCount = 4
	counters, _ := fs.Glob(adapters, "*/ports/*/counters/port_*_data")
	for _, counter := range counters {
		text, _ := fs.ReadFile(adapters, counter)
		count, _ := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
		total += bytesPerCount * count
	}
	return total
}
