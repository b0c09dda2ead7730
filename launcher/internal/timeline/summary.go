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
	// A rank holds the others up if they are in calls for longer than it is, by one part in so many of the run
	// and of their time in calls.
	partOfRun, partOfCalls = 20, 5
)

type rankRow struct {
	profile.Rank
	host    string
	awaited time.Duration // by all the others together
}

func (r rankRow) runTime() time.Duration { return max(r.Ended-r.Began, 1) }

// Summary says where the ranks' time went, in whole lines. file is where the trace is.
func Summary(hosts []Host, file string) string {
	var rows []rankRow
	var made, kept uint64
	var doubt time.Duration
	size, totals, awaited := 0, map[profile.Sort]profile.Total{}, map[int]time.Duration{}
	for _, h := range hosts {
		size, doubt = max(size, h.Size), max(doubt, h.Clock.Last.Uncertainty())
		for _, r := range h.Ranks {
			rows, made, kept = append(rows, rankRow{Rank: r, host: h.Name}), made+r.Calls, kept+uint64(r.KeptCalls)
		}
		for sort, total := range h.Totals {
			totals[sort] = totals[sort].Plus(total)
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
	if kept < made {
		fmt.Fprintf(&text, "  The timeline has each rank's last %d calls; this summary has all %d.\n", profile.Capacity(size), made)
	}
	if doubt > 0 {
		fmt.Fprintf(&text, "  Hosts' clocks are aligned to within %v.\n", rounded(doubt))
	}
	return text.String()
}

// writeRanks takes rows in the order of their time in calls, and shows both ends of a long list.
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

func writeCalls(text *strings.Builder, totals map[profile.Sort]profile.Total) {
	sorts := slices.SortedFunc(maps.Keys(totals), func(a, b profile.Sort) int { return cmp.Compare(totals[b].Time, totals[a].Time) })
	table := tabwriter.NewWriter(text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "  CALL\tCOUNT\tTIME\tEACH")
	for _, sort := range sorts[:min(len(sorts), maxCallRows)] {
		total := totals[sort]
		fmt.Fprintf(table, "  %v\t%d\t%v\t%v\n", sort, total.Calls, rounded(total.Time), rounded(total.Time/time.Duration(total.Calls)))
	}
	_ = table.Flush()
}

// describeStraggler names the rank that is least in calls among those that others wait for. The one that is awaited longest
// may only be passing on a late rank's data, as a host's first rank does.
func describeStraggler(rows []rankRow) string {
	var inside, whole time.Duration
	for _, r := range rows {
		inside, whole = inside+r.TimeInCalls, max(whole, r.runTime())
	}
	for _, r := range rows {
		others := (inside - r.TimeInCalls) / time.Duration(len(rows)-1)
		if lead := others - r.TimeInCalls; lead > max(whole/partOfRun, others/partOfCalls) && r.awaited > lead/2 {
			return fmt.Sprintf("The others wait for rank %d on %s: it spent %v in calls, and they %v on average.", r.Rank.Rank, r.host, rounded(r.TimeInCalls), rounded(others))
		}
	}
	return "No one rank keeps the others waiting."
}

// rounded keeps three digits.
func rounded(d time.Duration) time.Duration {
	unit := time.Nanosecond
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}
