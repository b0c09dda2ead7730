package launcher

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// inspectPatience is how long hosts get to report. It allows for a rank that does not send its stacks.
const inspectPatience = 3 * time.Second

// inspections holds the one request for reports that is out, and all who wait for its result.
type inspections struct {
	id      int
	stacks  bool
	awaited int
	ranks   map[int]wire.RankReport
	waiting []func(text string)
	overdue <-chan time.Time
}

// inspect asks every host about its ranks, and passes the description to then.
func (t *attempt) inspect(stacks bool, then func(text string)) {
	i := &t.inspections
	i.id++
	i.stacks, i.waiting = i.stacks || stacks, append(i.waiting, then)
	i.awaited, i.ranks = len(t.active), map[int]wire.RankReport{}
	if i.overdue == nil {
		i.overdue = time.After(inspectPatience)
	}
	t.broadcast(wire.Down{Inspect: &wire.Inspect{ID: i.id, Stacks: i.stacks}})
}

func (t *attempt) reported(report *wire.Report) {
	i := &t.inspections
	if report.ID != i.id || i.waiting == nil {
		return
	}
	for _, rank := range report.Ranks {
		i.ranks[rank.Rank] = rank
	}
	if i.awaited--; i.awaited == 0 {
		t.finishInspections()
	}
}

func (t *attempt) finishInspections() {
	i := t.inspections
	t.inspections = inspections{id: i.id}
	if i.waiting == nil {
		return
	}
	text := t.rankTable(i.ranks)
	if i.stacks {
		text += groupStacks(i.ranks)
	}
	for _, then := range i.waiting {
		then(text)
	}
}

func (t *attempt) rankTable(reports map[int]wire.RankReport) string {
	var text strings.Builder
	if summary := t.watch.summary(); summary != "" {
		text.WriteString(summary + "\n")
	}
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "RANK\tHOST\tPID\tSTATE\tMEMORY\tGPU\tLIBRARY")
	for rank := range t.plan.Ranks {
		report := reports[rank]
		pid, memory := "-", "-"
		if report.PID != 0 {
			pid, memory = strconv.Itoa(report.PID), byteSize(report.Memory)
		}
		fmt.Fprintf(table, "%d\t%v\t%s\t%s\t%s\t%s\t%s\n", rank, t.hostOf(rank), pid, cmp.Or(report.State, "no answer from host"),
			memory, t.gpuUse(rank, report.GPUs), cmp.Or(t.watch.describe(rank), "-"))
	}
	_ = table.Flush()
	return text.String()
}

func (s *session) gpuUse(rank int, loads []wire.GPULoad) string {
	var uses []string
	gpus := s.plan.Ranks[rank].GPUs
	for i, gpu := range gpus {
		use := strconv.Itoa(gpu.Index)
		if len(loads) == len(gpus) {
			use += ": "
			if loads[i].Percent >= 0 {
				use += fmt.Sprintf("%d%% busy, ", loads[i].Percent)
			}
			use += byteSize(loads[i].MemoryUsed) + " of " + byteSize(loads[i].MemoryTotal)
		}
		uses = append(uses, use)
	}
	return cmp.Or(strings.Join(uses, "; "), "-")
}

// groupStacks shows each distinct goroutine stack once, the rarest first: the odd one out is usually the culprit.
func groupStacks(reports map[int]wire.RankReport) string {
	ranksIn := map[string][]int{}
	for _, rank := range slices.Sorted(maps.Keys(reports)) {
		for goroutine := range strings.SplitSeq(reports[rank].Stacks, "\n\n") {
			stack := frames(goroutine)
			if ranks := ranksIn[stack]; stack != "" && (ranks == nil || ranks[len(ranks)-1] != rank) {
				ranksIn[stack] = append(ranks, rank)
			}
		}
	}
	if len(ranksIn) == 0 {
		return "\nno stacks: they come only from running Go programs, between Init and Close\n"
	}
	var text strings.Builder
	for _, stack := range slices.SortedFunc(maps.Keys(ranksIn), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(ranksIn[a]), len(ranksIn[b])), cmp.Compare(a, b))
	}) {
		fmt.Fprintf(&text, "\n%s:\n%s", rankList(ranksIn[stack]), stack)
	}
	return text.String()
}

// frames rewrites one entry of a goroutine profile without its addresses. It leaves out the
// library's inner frames, which differ from one moment to the next, and the library's own goroutines.
func frames(entry string) string {
	const library = "github.com/gorun-hpc/gorun/"
	var lines []string
	inLibrary := false
	for line := range strings.Lines(entry) {
		fields := strings.FieldsFunc(strings.TrimSpace(line), func(r rune) bool { return r == '\t' })
		if len(fields) != 4 || fields[0] != "#" {
			continue
		}
		function, _, _ := strings.Cut(fields[2], "+0x")
		if inLibrary = strings.HasPrefix(function, library); inLibrary {
			lines = nil
		}
		lines = append(lines, "  "+strings.TrimPrefix(function, library)+"\n      "+fields[3]+"\n")
	}
	if inLibrary {
		return ""
	}
	return strings.Join(lines, "")
}
