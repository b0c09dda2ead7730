package agent

import (
	"context"
	"os"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/stackreader"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping/topology/nvml"
)

const (
	// inspectTimeout bounds the reading of GPUs and stacks. A stuck driver or rank is a likely
	// reason for asking, and must not cost the rest of the report.
	inspectTimeout = 2 * time.Second
	// maxWorkers is the most descendants of a rank's program whose stacks are read.
	maxWorkers = 16
)

// inspect reports on every rank's processes.
func (s *step) inspect(request wire.Inspect) {
	tree := proctree.Scan()
	report := wire.Inspection{ID: request.ID, Ranks: make([]wire.RankReport, len(s.ranks))}
	for i, r := range s.ranks {
		report.Ranks[i] = r.describe(tree)
	}
	ctx, cancel := context.WithTimeout(context.Background(), inspectTimeout)
	defer cancel()
	var reading sync.WaitGroup
	if request.Stacks != stack.PythonOnly {
		reading.Go(func() { s.addLoads(ctx, report.Ranks) })
	}
	if request.Stacks != stack.None {
		reading.Go(func() {
			s.addStacks(ctx, report.Ranks, tree, request.Stacks)
			s.addClues(ctx, report.Ranks)
		})
	}
	if request.Trace != wire.NoTrace && s.tracer != nil {
		report.Traced = request.Trace == wire.TraceRecords
		reading.Go(func() { s.addTraces(ctx, report.Ranks, request.Trace) })
	}
	if request.Work {
		reading.Go(func() { s.addWork(report.Ranks, tree) })
	}
	if request.NCCL {
		reading.Go(func() { report.NCCL = s.askNCCL(ctx, descendantIDs(tree)) })
	}
	reading.Wait()
	s.goRanks.SendPages(0)
	s.send(report)
}

// describe reports the state and memory of a rank with all its descendants, since its first process is often a wrapper
// that only waits.
func (r *rank) describe(tree proctree.Tree) wire.RankReport {
	row := wire.RankReport{Rank: r.ID, PID: int(r.pid.Load()), State: "starting"}
	if status := r.exit.Load(); status != nil {
		row.State = wire.DescribeExit(*status)
	}
	first, ok := proctree.Read(row.PID)
	if !ok {
		return row
	}
	var pids []int
	for _, p := range append(tree.Below(row.PID), first) {
		row.Memory += p.Resident
		pids = append(pids, p.PID)
	}
	row.State = string(stackreader.StateOf(pids...))
	return row
}

func (s *step) addLoads(ctx context.Context, rows []wire.RankReport) {
	var uuids []string
	for _, r := range s.ranks {
		for _, gpu := range r.GPUs {
			if gpu.UUID != "" {
				uuids = append(uuids, gpu.UUID)
			}
		}
	}
	measured := make(chan map[string]nvml.Load, 1)
	go func() { measured <- nvml.Loads(uuids) }()
	var loads map[string]nvml.Load
	select {
	case loads = <-measured:
	case <-ctx.Done():
	}
	for i, r := range s.ranks {
		for _, gpu := range r.GPUs {
			if load, ok := loads[gpu.UUID]; ok {
				rows[i].GPUs = append(rows[i].GPUs, wire.GPULoad{
					Percent: load.Percent, MemoryUsed: load.MemoryUsed, MemoryTotal: load.MemoryTotal,
					Model: s.host.gpu(gpu).Name, Clock: load.Clock, ClockReasons: load.ClockReasons.Words(),
				})
			}
		}
	}
}

func (s *step) addStacks(ctx context.Context, rows []wire.RankReport, tree proctree.Tree, depth stack.Depth) {
	var reading sync.WaitGroup
	for i, r := range s.ranks {
		row := &rows[i]
		first, alive := proctree.Read(row.PID)
		if !alive {
			continue
		}
		program := tree.Program(first)
		reading.Go(func() { row.Program = r.stacks(ctx, program, depth) })
		workers := tree.Below(program.PID)
		row.Workers = make([]stack.Process, min(len(workers), maxWorkers))
		for j := range row.Workers {
			reading.Go(func() { row.Workers[j] = stackreader.Read(ctx, workers[j].PID, stack.PythonOnly) })
		}
	}
	reading.Wait()
}

// stacks reads the stacks of a rank's program. A Go program that has joined the job gives them itself.
func (r *rank) stacks(ctx context.Context, program proctree.Process, depth stack.Depth) stack.Process {
	if depth == stack.Full {
		if stacks, ok := r.step.goRanks.Stacks(ctx, &r.goRank, program); ok {
			return stacks
		}
	}
	return stackreader.Read(ctx, program.PID, depth)
}

func descendantIDs(tree proctree.Tree) (pids []int) {
	for _, p := range tree.Below(os.Getpid()) {
		pids = append(pids, p.PID)
	}
	return pids
}
