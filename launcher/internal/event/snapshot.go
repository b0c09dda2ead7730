package event

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/stackmerge"
	"github.com/gorun-hpc/gorun/launcher/internal/tracemerge"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// When stacks are shown, a job of more than maxRows ranks has table rows only for the first few ranks that hold it up.
const (
	maxRows       = 16
	stragglerRows = 3
)

// A Snapshot is what the ranks were doing at one moment.
type Snapshot struct {
	Summary     string             // who waits for whom in the library
	Stacks      *stackmerge.Result // nil unless stacks were asked for
	Collectives tracemerge.Result  // what --trace-collectives shows
	NCCL        NCCL
	Ranks       []RankState
}

// NCCL is what NCCL's status service said on a host. It has no Lines where there is none.
type NCCL struct {
	Host  string
	Lines []string
}

// A RankState is one rank's part of a Snapshot.
type RankState struct {
	Rank    Rank
	Report  wire.RankReport // zero if its host did not answer
	Library string          // what it is doing in package collective; empty if it has never used that
}

func (s Snapshot) Text() string { return s.Data().Describe() }

// MarshalJSON gives the snapshot's Data.
func (s Snapshot) MarshalJSON() ([]byte, error) { return json.Marshal(s.Data()) }

// Describe returns the lead, a table of the ranks, their merged stacks, and what NCCL says.
func (d SnapshotData) Describe() string {
	var out strings.Builder
	if d.Lead != "" {
		out.WriteString(d.Lead + "\n")
	}
	if rows := d.rows(); len(rows) > 0 {
		table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "RANK\tHOST\tPID\tSTATE\tMEMORY\tGPU\tLIBRARY")
		for _, r := range rows {
			pid, memory := "-", "-"
			if r.PID != 0 {
				pid, memory = strconv.Itoa(r.PID), text.Size(r.Memory)
			}
			gpus := cmp.Or(text.Join(r.GPUs, "; ", gpuData.describe), "-")
			fmt.Fprintf(table, "%d\t%v\t%s\t%s\t%s\t%s\t%s\n", r.Rank, r.Host, pid, r.State, memory, gpus, cmp.Or(r.Library, "-"))
		}
		_ = table.Flush()
	}
	out.WriteString(d.MergedStacks)
	if len(d.NCCL.Lines) > 0 {
		out.WriteString("\nNCCL on " + d.NCCL.Host + " says:\n  | " + strings.Join(d.NCCL.Lines, "\n  | ") + "\n")
	}
	return out.String()
}

func (d SnapshotData) rows() []RankData {
	if !d.HasStacks || len(d.Ranks) <= maxRows {
		return d.Ranks
	}
	behind := d.Behind[:min(len(d.Behind), stragglerRows)]
	return slices.DeleteFunc(slices.Clone(d.Ranks), func(r RankData) bool { return !slices.Contains(behind, r.Rank) })
}

func (g gpuData) describe() string {
	var load []string
	if g.Percent != nil {
		load = append(load, fmt.Sprintf("%d%% busy", *g.Percent))
	}
	if g.MemoryTotal > 0 {
		load = append(load, text.Size(g.MemoryUsed)+" of "+text.Size(g.MemoryTotal))
	}
	return strings.TrimSuffix(strconv.Itoa(g.Index)+": "+strings.Join(load, ", "), ": ")
}

// SnapshotData is a Snapshot as plain data, which can be sent to another process or saved.
type SnapshotData struct {
	Lead         string // says in a few lines who waits for whom, and where. It may be empty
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
	data := SnapshotData{Lead: s.Summary, Ranks: ranks, NCCL: s.NCCL}
	if s.Stacks != nil {
		data.Lead = s.Stacks.Sentence()
		if !stacksShowCause(ranks, s.Stacks.Behind()) {
			data.Lead = strings.TrimSpace(data.Lead + "\n" + s.Summary)
		}
		data.HasStacks, data.Behind, data.MergedStacks = true, s.Stacks.Behind(), s.Stacks.Text()
	}
	traced := s.Collectives.Lines(s.Stacks != nil && s.Stacks.SomeRankWaits())
	data.Lead = strings.TrimSpace(data.Lead + "\n" + strings.Join(traced, "\n"))
	return data
}

// stacksShowCause reports whether the stacks show ranks that hold others up, and all of them outside any wait.
// The library's summary would then only repeat that.
func stacksShowCause(ranks []RankData, behind []int) bool {
	return len(behind) > 0 && !slices.ContainsFunc(ranks, func(r RankData) bool { return r.WaitsIn != "" && slices.Contains(behind, r.Rank) })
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
