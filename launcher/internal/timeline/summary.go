package timeline

import (
	"cmp"
	"fmt"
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

// A Summary says where the ranks' time went.
type Summary struct {
	Size             int       // of the job
	Ranks            []rankRow // those that recorded calls, with the least time in calls first
	Calls            []callRow // with the most time first
	ClockUncertainty time.Duration
}

type rankRow struct {
	profile.Rank
	Host    string
	Awaited time.Duration // how long all other ranks together have waited for it
}

func (r rankRow) runTime() time.Duration { return max(r.Ended-r.Began, 1) }

type callRow struct {
	Call string
	profile.Total
}

// Summarize adds up what the hosts have recorded.
func Summarize(hosts []Host) Summary {
	var s Summary
	totals, awaited := map[profile.CallType]profile.Total{}, map[int]time.Duration{}
	for _, h := range hosts {
		s.Size, s.ClockUncertainty = max(s.Size, h.Size), max(s.ClockUncertainty, h.Clock.Last.Uncertainty())
		for _, r := range h.Ranks {
			s.Ranks = append(s.Ranks, rankRow{Rank: r, Host: h.Name})
		}
		for callType, total := range h.Totals {
			totals[callType] = totals[callType].Plus(total)
		}
		for rank, waited := range h.Awaited {
			awaited[rank] += waited
		}
	}
	for i := range s.Ranks {
		s.Ranks[i].Awaited = awaited[s.Ranks[i].Rank.Rank]
	}
	for callType, total := range totals {
		s.Calls = append(s.Calls, callRow{callType.String(), total})
	}
	slices.SortStableFunc(s.Ranks, func(a, b rankRow) int { return cmp.Compare(a.TimeInCalls, b.TimeInCalls) })
	slices.SortFunc(s.Calls, func(a, b callRow) int { return cmp.Compare(b.Time, a.Time) })
	return s
}

// Tables returns the summary as indented lines of text.
func (s Summary) Tables() string {
	var text strings.Builder
	writeRanks(&text, s.Ranks)
	writeCalls(&text, s.Calls)
	if len(s.Ranks) > 1 {
		fmt.Fprintf(&text, "  %s\n", describeStraggler(s.Ranks))
	}
	var calls, kept uint64
	for _, r := range s.Ranks {
		calls, kept = calls+r.Calls, kept+uint64(r.KeptCalls)
	}
	if kept < calls {
		fmt.Fprintf(&text, "  The timeline has each rank's last %d calls; this summary has all %d.\n", profile.Capacity(s.Size), calls)
	}
	if s.ClockUncertainty > 0 {
		fmt.Fprintf(&text, "  Hosts' clocks are aligned to within %v.\n", rounded(s.ClockUncertainty))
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
		fmt.Fprintf(table, "  %d\t%s\t%d\t%v (%.0f%%)\t%v\t%v\n", r.Rank.Rank, r.Host, r.Calls,
			rounded(r.TimeInCalls), 100*r.TimeInCalls.Seconds()/r.runTime().Seconds(), rounded(r.runTime()-r.TimeInCalls), rounded(r.Awaited))
	}
	_ = table.Flush()
	if len(shown) < len(rows) {
		fmt.Fprintf(text, "  Those were in calls the most and the least; the other %d lie between.\n", len(rows)-len(shown))
	}
}

func writeCalls(text *strings.Builder, rows []callRow) {
	table := tabwriter.NewWriter(text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "  CALL\tCOUNT\tTIME\tEACH")
	for _, r := range rows[:min(len(rows), maxCallRows)] {
		fmt.Fprintf(table, "  %s\t%d\t%v\t%v\n", r.Call, r.Calls, rounded(r.Time), rounded(r.Time/time.Duration(r.Calls)))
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
		if lead := others - r.TimeInCalls; lead > max(runTime/partOfRun, others/partOfCalls) && r.Awaited > lead/2 {
			return fmt.Sprintf("The others wait for rank %d on %s: it spent %v in calls, and they %v on average.", r.Rank.Rank, r.Host, rounded(r.TimeInCalls), rounded(others))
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
