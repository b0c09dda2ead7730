package event

import (
	"cmp"
	"slices"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/stackmerge"
)

// SnapshotData is a Snapshot as plain data, which can be sent to another process or saved.
type SnapshotData struct {
	Lead         string
	Ranks        []RankData
	HasStacks    bool
	Behind       []int // the ranks that hold others up
	MergedStacks string
	NCCL         NCCL
}

// RankData is a RankState as `gorun status --format json` gives it.
type RankData struct {
	Rank    int          `json:"rank"`
	Host    string       `json:"host"`
	PID     int          `json:"pid"`
	State   string       `json:"state"`
	Memory  uint64       `json:"memory"`
	GPUs    []gpuData    `json:"gpus"`
	Library string       `json:"library,omitempty"`
	Stack   []string     `json:"stack"` // innermost first
	Missing string       `json:"stack_missing,omitempty"`
	WaitsIn string       `json:"waits_in,omitempty"`
	Threads []threadData `json:"threads,omitempty"` // all but the main one, and those of workers
	Waiting *float64     `json:"waiting,omitempty"` // the share of a sample's inspections that found it waiting
}

type threadData struct {
	PID   int      `json:"pid"`
	ID    int      `json:"id,omitempty"`
	Name  string   `json:"name,omitempty"`
	Count int      `json:"count"`
	Stack []string `json:"stack"`
}

type gpuData struct {
	Index       int    `json:"index"`
	UUID        string `json:"uuid,omitempty"`
	Percent     *int   `json:"percent,omitempty"`
	MemoryUsed  uint64 `json:"memory_used,omitempty"`
	MemoryTotal uint64 `json:"memory_total,omitempty"`
}

// Data converts the snapshot.
func (s Snapshot) Data() SnapshotData {
	ranks := make([]RankData, len(s.Ranks))
	for i, r := range s.Ranks {
		main := stackmerge.MainThread(r.Report.Program)
		ranks[i] = RankData{
			Rank:    r.Rank.Number,
			Host:    r.Rank.Host,
			PID:     r.Report.PID,
			State:   cmp.Or(r.Report.State, "no answer from host"),
			Memory:  r.Report.Memory,
			GPUs:    r.gpusData(),
			Library: r.Library,
			Stack:   describeFrames(main.Frames),
			Missing: cmp.Or(r.Report.Program.Missing, main.Missing),
			Threads: r.threadsData(main),
		}
		if s.Stacks != nil {
			ranks[i].WaitsIn = s.Stacks.WaitsIn(i)
		}
	}
	data := SnapshotData{Lead: s.Lead(), Ranks: ranks, NCCL: s.NCCL}
	if s.Stacks != nil {
		data.HasStacks, data.Behind, data.MergedStacks = true, s.Stacks.Behind(), s.Stacks.Text()
	}
	return data
}

func (r RankState) gpusData() []gpuData {
	gpus := make([]gpuData, len(r.Rank.GPUs))
	for i, gpu := range r.Rank.GPUs {
		gpus[i] = gpuData{Index: gpu.Index, UUID: gpu.UUID}
		if len(r.Report.GPUs) == len(gpus) {
			load := r.Report.GPUs[i]
			gpus[i].MemoryUsed, gpus[i].MemoryTotal = load.MemoryUsed, load.MemoryTotal
			if load.Percent >= 0 {
				gpus[i].Percent = &load.Percent
			}
		}
	}
	return gpus
}

func (r RankState) threadsData(main stack.Thread) (threads []threadData) {
	for _, process := range append([]stack.Process{r.Report.Program}, r.Report.Workers...) {
		for _, thread := range process.Threads {
			isMain := thread.ID == main.ID && slices.Equal(thread.Frames, main.Frames)
			if frames := describeFrames(thread.Frames); len(frames) > 0 && !isMain {
				data := threadData{PID: process.PID, ID: thread.ID, Name: thread.Name, Count: thread.Others + 1, Stack: frames}
				threads = append(threads, data)
			}
		}
	}
	return threads
}

func describeFrames(frames []stack.Frame) []string {
	described := []string{}
	for _, frame := range stackmerge.VisibleFrames(frames) {
		described = append(described, stackmerge.DescribeFrame(frame))
	}
	return described
}
