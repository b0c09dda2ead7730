package event

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/stackmerge"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// Beside stacks, a job of more than maxRows ranks has rows only for the first few of those that hold it up.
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
	Library string          // what it does there; empty if it has never used it
}

// Lead says in a line or two who waits for whom, and where. It may be empty.
func (s Snapshot) Lead() string {
	if s.Stacks == nil {
		return s.Summary
	}
	return strings.TrimSpace(s.Stacks.Sentence() + "\n" + s.Summary)
}

func (s Snapshot) Text() string {
	var out strings.Builder
	if lead := s.Lead(); lead != "" {
		out.WriteString(lead + "\n")
	}
	out.WriteString(table(s.rows()))
	if s.Stacks != nil {
		out.WriteString(s.Stacks.Text())
	}
	if len(s.NCCL.Lines) > 0 {
		out.WriteString("\nNCCL on " + s.NCCL.Host + " says:\n  | " + strings.Join(s.NCCL.Lines, "\n  | ") + "\n")
	}
	return out.String()
}

func (s Snapshot) rows() []RankState {
	if s.Stacks == nil || len(s.Ranks) <= maxRows {
		return s.Ranks
	}
	behind := s.Stacks.Behind()
	behind = behind[:min(len(behind), stragglerRows)]
	return slices.DeleteFunc(slices.Clone(s.Ranks), func(r RankState) bool { return !slices.Contains(behind, r.Rank.Number) })
}

func table(rows []RankState) string {
	if len(rows) == 0 {
		return ""
	}
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "RANK\tHOST\tPID\tSTATE\tMEMORY\tGPU\tLIBRARY")
	for _, r := range rows {
		report := r.Report
		pid, memory := "-", "-"
		if report.PID != 0 {
			pid, memory = strconv.Itoa(report.PID), text.Size(report.Memory)
		}
		fmt.Fprintf(table, "%d\t%v\t%s\t%s\t%s\t%s\t%s\n", r.Rank.Number, r.Rank.Host, pid, r.state(),
			memory, r.gpuUse(), cmp.Or(r.Library, "-"))
	}
	_ = table.Flush()
	return out.String()
}

func (r RankState) state() string { return cmp.Or(r.Report.State, "no answer from host") }

func (r RankState) gpuUse() string {
	var uses []string
	gpus, loads := r.Rank.GPUs, r.Report.GPUs
	for i, gpu := range gpus {
		use := strconv.Itoa(gpu.Index)
		if len(loads) == len(gpus) {
			use += ": "
			if loads[i].Percent >= 0 {
				use += fmt.Sprintf("%d%% busy, ", loads[i].Percent)
			}
			use += text.Size(loads[i].MemoryUsed) + " of " + text.Size(loads[i].MemoryTotal)
		}
		uses = append(uses, use)
	}
	return cmp.Or(strings.Join(uses, "; "), "-")
}
