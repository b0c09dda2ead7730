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
	"github.com/gorun-hpc/gorun/launcher/internal/stackmerge"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// When stacks are shown, a job of more than maxRows ranks has table rows only for the first few ranks that hold it up.
const (
	maxRows       = 16
	stragglerRows = 3
)

// A Snapshot is what the ranks were doing at one moment.
type Snapshot struct {
	Summary string             // who waits for whom in the library
	Stacks  *stackmerge.Result // nil unless stacks were asked for
	NCCL    NCCL
	Ranks   []RankState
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

// Lead says in a line or two who waits for whom, and where. It may be empty.
func (s Snapshot) Lead() string {
	if s.Stacks == nil {
		return s.Summary
	}
	return strings.TrimSpace(s.Stacks.Sentence() + "\n" + s.Summary)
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
			fmt.Fprintf(table, "%d\t%v\t%s\t%s\t%s\t%s\t%s\n",
				r.Rank, r.Host, pid, r.State, memory, gpuCell(r.GPUs), cmp.Or(r.Library, "-"))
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

func gpuCell(gpus []gpuData) string {
	var uses []string
	for _, gpu := range gpus {
		var load []string
		if gpu.Percent != nil {
			load = append(load, fmt.Sprintf("%d%% busy", *gpu.Percent))
		}
		if gpu.MemoryTotal > 0 {
			load = append(load, text.Size(gpu.MemoryUsed)+" of "+text.Size(gpu.MemoryTotal))
		}
		uses = append(uses, strings.TrimSuffix(strconv.Itoa(gpu.Index)+": "+strings.Join(load, ", "), ": "))
	}
	return cmp.Or(strings.Join(uses, "; "), "-")
}
