package event

import (
	"cmp"
	"slices"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/stackmerge"
)

// RankJSON is a RankState as `gorun status --format json` gives it.
type RankJSON struct {
	Rank    int          `json:"rank"`
	Host    string       `json:"host"`
	PID     int          `json:"pid"`
	State   string       `json:"state"`
	Memory  uint64       `json:"memory"`
	GPUs    []gpuJSON    `json:"gpus"`
	Library string       `json:"library,omitempty"`
	Stack   []string     `json:"stack"` // innermost first
	Missing string       `json:"stack_missing,omitempty"`
	WaitsIn string       `json:"waits_in,omitempty"`
	Threads []threadJSON `json:"threads,omitempty"` // but the main one, and with those of workers
	Waiting *float64     `json:"waiting,omitempty"` // a share of a sample's looks
}

type threadJSON struct {
	PID   int      `json:"pid"`
	ID    int      `json:"id,omitempty"`
	Name  string   `json:"name,omitempty"`
	Count int      `json:"count"`
	Stack []string `json:"stack"`
}

type gpuJSON struct {
	Index       int    `json:"index"`
	UUID        string `json:"uuid,omitempty"`
	Percent     *int   `json:"percent,omitempty"`
	MemoryUsed  uint64 `json:"memory_used,omitempty"`
	MemoryTotal uint64 `json:"memory_total,omitempty"`
}

// JSON returns the ranks' states.
func (s Snapshot) JSON() []RankJSON {
	ranks := make([]RankJSON, len(s.Ranks))
	for i, r := range s.Ranks {
		main := stackmerge.MainThread(r.Report.Program)
		ranks[i] = RankJSON{
			Rank:    r.Rank.Number,
			Host:    r.Rank.Host,
			PID:     r.Report.PID,
			State:   r.state(),
			Memory:  r.Report.Memory,
			GPUs:    r.gpusJSON(),
			Library: r.Library,
			Stack:   describeFrames(main.Frames),
			Missing: cmp.Or(r.Report.Program.Missing, main.Missing),
			Threads: r.threadsJSON(main),
		}
		if s.Stacks != nil {
			ranks[i].WaitsIn = s.Stacks.WaitsIn(i)
		}
	}
	return ranks
}

func (r RankState) gpusJSON() []gpuJSON {
	gpus := make([]gpuJSON, len(r.Rank.GPUs))
	for i, gpu := range r.Rank.GPUs {
		gpus[i] = gpuJSON{Index: gpu.Index, UUID: gpu.UUID}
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

func (r RankState) threadsJSON(main stack.Thread) (threads []threadJSON) {
	for _, process := range append([]stack.Process{r.Report.Program}, r.Report.Workers...) {
		for _, thread := range process.Threads {
			if frames := describeFrames(thread.Frames); len(frames) > 0 && (thread.ID != main.ID || !slices.Equal(thread.Frames, main.Frames)) {
				threads = append(threads, threadJSON{PID: process.PID, ID: thread.ID, Name: thread.Name, Count: thread.Others + 1, Stack: frames})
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
