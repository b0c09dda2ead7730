package timeline

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/gorun-hpc/gorun/internal/profile"
)

const (
	maxRankRows, maxCallRows = 16, 8
	// A rank counts as a straggler if the others spend more time in calls than it does. The difference must exceed both 1/partOfRun
	// of the run and 1/partOfCalls of the others' time in calls.
	partOfRun, partOfCalls = 20, 5
)

type rankRow struct {
	profile.Rank
	host    string
	awaited time.Duration // how long all other ranks together have waited for it
}

func (r rankRow) runTime() time.Duration { return max(r.Ended-r.Began, 1) }

// Summary returns lines of text that say where the ranks' time went. file is the path of the trace.
func Summary(hosts []Host, file string) string {
	var rows []rankRow
	var calls, kept uint64
	var uncertainty time.Duration
	size, totals, awaited := 0, map[profile.CallType]profile.Total{}, map[int]time.Duration{}
	for _, h := range hosts {
		size, uncertainty = max(size, h.Size), max(uncertainty, h.Clock.Last.Uncertainty())
		for _, r := range h.Ranks {
			rows, calls, kept = append(rows, rankRow{Rank: r, host: h.Name}), calls+r.Calls, kept+uint64(r.KeptCalls)
		}
		for callType, total := range h.Totals {
			totals[callType] = totals[callType].Plus(total)
		}
		for rank, waited := range h.Awaited {
			awaited[rank] += waited
		}
	}
	if len(rows) == 0 {
		return "gorun: profile: " + file + " has no calls; only Go programs built with this version of package collective record them\n"
	}
	for i := range rows {
		rows[i].awaited = awaited[rows[i].Rank.Rank]
	}
	slices.SortStableFunc(rows, func(a, b rankRow) int { return cmp.Compare(a.TimeInCalls, b.TimeInCalls) })

	var text strings.Builder
	fmt.Fprintf(&text, "gorun: profile of %d of %d ranks in %s, which ui.perfetto.dev opens\n", len(rows), size, file)
	writeRanks(&text, rows)
	writeCalls(&text, totals)
	if len(rows) > 1 {
		fmt.Fprintf(&text, "  %s\n", describeStraggler(rows))
	}
	if kept < calls {
		fmt.Fprintf(&text, "  The timeline has each rank's last %d calls; this summary has all %d.\n", profile.Capacity(size), calls)
	}
	if uncertainty > 0 {
		fmt.Fprintf(&text, "  Hosts' clocks are aligned to within %v.\n", rounded(uncertainty))
	}
	return text.String()
}

// writeRanks writes the table of ranks. The rows must be sorted by time in calls; of a long list, only both ends are shown.
func writeRanks(text *strings.Builder, rows []rankRow) {
	shown := slices.Clone(rows)
	if len(rows) > maxRankRows {
		shown = slices.Delete(shown, maxRankRows/2, len(rows)-maxRankRows/2)
	}
	slices.SortFunc(shown, func(a, b rankRow) int { return cmp.Compare(a.Rank.Rank, b.Rank.Rank) })
	table := tabwriter.NewWriter(text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "  RANK\tHOST\tCALLS\tIN CALLS\tOUT OF CALLS\tAWAITED")
	for _, r := range shown {
		fmt.Fprintf(table, "  %d\t%s\t%d\t%v (%.0f%%)\t%v\t%v\n", r.Rank.Rank, r.host, r.Calls,
			rounded(r.TimeInCalls), 100*r.TimeInCalls.Seconds()/r.runTime().Seconds(), rounded(r.runTime()-r.TimeInCalls), rounded(r.awaited))
	}
	_ = table.Flush()
	if len(shown) < len(rows) {
		fmt.Fprintf(text, "  Those were in calls the most and the least; the other %d lie between.\n", len(rows)-len(shown))
	}
}

func writeCalls(text *strings.Builder, totals map[profile.CallType]profile.Total) {
	callTypes := slices.SortedFunc(maps.Keys(totals), func(a, b profile.CallType) int { return cmp.Compare(totals[b].Time, totals[a].Time) })
	table := tabwriter.NewWriter(text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "  CALL\tCOUNT\tTIME\tEACH")
	for _, callType := range callTypes[:min(len(callTypes), maxCallRows)] {
		total := totals[callType]
		fmt.Fprintf(table, "  %v\t%d\t%v\t%v\n", callType, total.Calls, rounded(total.Time), rounded(total.Time/time.Duration(total.Calls)))
	}
	_ = table.Flush()
}

// describeStraggler names the rank with the least time in calls, among those that others wait for. The rank that is waited for
// longest is not a good choice, because it may only be forwarding a late rank's data.
func describeStraggler(rows []rankRow) string {
	var inCalls, runTime time.Duration
	for _, r := range rows {
		inCalls, runTime = inCalls+r.TimeInCalls, max(runTime, r.runTime())
	}
	for _, r := range rows {
		others := (inCalls - r.TimeInCalls) / time.Duration(len(rows)-1)
		if lead := others - r.TimeInCalls; lead > max(runTime/partOfRun, others/partOfCalls) && r.awaited > lead/2 {
			return fmt.Sprintf("The others wait for rank %d on %s: it spent %v in calls, and they %v on average.", r.Rank.Rank, r.host, rounded(r.TimeInCalls), rounded(others))
		}
	}
	return "No one rank keeps the others waiting."
}

// rounded rounds a duration to three significant digits.
func rounded(d time.Duration) time.Duration {
	unit := time.Nanosecond
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}
