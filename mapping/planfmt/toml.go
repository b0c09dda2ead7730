package planfmt

import (
	"io"
	"strconv"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/internal/mapfile"
)

// unfoldedRanks is the largest plan that is written with a [[rank]] for each rank, which is easier to edit.
const unfoldedRanks = 10_000

// WriteTOML writes a mapping file that reproduces the plan with no other input. It names GPUs by index, so it still holds
// when a card is replaced. If the file would be too large for [mapping.ParseFile], it writes nothing and returns an error.
func WriteTOML(w io.Writer, p *mapping.Plan) error {
	return writeTOML(w, p, len(p.Ranks) > unfoldedRanks)
}

// WriteFoldedTOML is like [WriteTOML], but even in a small plan it uses one table for a series of identical hosts or ranks.
func WriteFoldedTOML(w io.Writer, p *mapping.Plan) error { return writeTOML(w, p, true) }

func writeTOML(w io.Writer, p *mapping.Plan, folded bool) error {
	doc := mapfile.Document{
		Version: new(mapfile.Version),
		Size:    new(len(p.Ranks)),
		Settings: mapfile.Settings{
			NoGPU:    !p.HasGPUs(),
			GPUShare: sharesGPUs(p),
			BindTo:   string(mapping.BindNone), // for the ranks that have no cpus below
		},
	}
	if p.Visibility != mapping.VisibilityOwn {
		doc.GPUVisibility = string(p.Visibility)
	}
	if p.GPUIDs != p.Visibility.DefaultGPUIDs() {
		doc.GPUIDs = string(p.GPUIDs)
	}
	const byLocalRank = true
	runs := rankRuns(p, folded, byLocalRank)
	if folded {
		if acrossLocalRanks := rankRuns(p, folded, !byLocalRank); len(acrossLocalRanks) < len(runs) {
			runs = acrossLocalRanks
		}
	}
	// Refuse early if the file would be too large even with the shortest possible table for each run.
	if len(runs) > hostfile.MaxFileSize/len("\n[[rank]]\nrank = 0\nhost = 'a'\n") {
		return mapfile.ErrTooLarge
	}
	doc.Hosts = hostTables(p, folded)
	for _, run := range runs {
		doc.Ranks = append(doc.Ranks, rankTable(p, run, !doc.NoGPU))
	}
	return doc.Write(w)
}

func hostTables(p *mapping.Plan, folded bool) []mapfile.HostTable {
	var tables []mapfile.HostTable
	for rest := hostsWithRanks(p); len(rest) > 0; {
		h := rest[0]
		var names text.Series
		names.Extend(h.Name)
		rest = rest[1:]
		for folded && len(rest) > 0 && sameSettings(h, rest[0]) && names.Extend(rest[0].Name) {
			rest = rest[1:]
		}
		table := mapfile.HostTable{
			Name: names.String(), User: h.User, Port: nonZero(h.Port),
			Slots: new(len(h.Ranks)), MaxSlots: nonZero(h.MaxSlots), GPUs: nonZero(h.GPUsToDeclare()),
		}
		if h.GPUs == hostfile.None {
			table.GPUs = new(0)
		}
		tables = append(tables, table)
	}
	return tables
}

func sameSettings(a, b *mapping.Host) bool {
	return a.User == b.User && a.Port == b.Port && len(a.Ranks) == len(b.Ranks) && a.MaxSlots == b.MaxSlots &&
		a.GPUs == b.GPUs && a.GPUsToDeclare() == b.GPUsToDeclare()
}

// A rankRun holds evenly spaced ranks that have the same GPUs, CPUs and NIC. They are all on one host,
// or one on each of a series of hosts such as node[1-4]. A run becomes one [[rank]] table.
type rankRun struct {
	first, step, count int
	hosts              text.Series
}

// rankRuns divides the ranks into runs, which have one rank each unless folded is set. Many identical hosts give fewer
// runs if each run keeps to one local rank, and hosts with many ranks give fewer if it does not.
func rankRuns(p *mapping.Plan, folded, byLocalRank bool) []rankRun {
	var runs []rankRun
	latest := map[string]int{} // the last run of each kind of rank
	var kind []byte
	for rank := range p.Ranks {
		r := &p.Ranks[rank]
		host := &p.Hosts[r.Host]
		kind = append(append(append(kind[:0], r.CPUs.String()...), ' '), r.NIC...)
		kind = appendNumber(kind, " port ", host.Port)
		for _, g := range r.GPUs {
			kind = appendNumber(kind, " GPU ", g.Index)
		}
		if byLocalRank {
			kind = appendNumber(kind, " local ", r.LocalRank)
		}
		i, ok := latest[string(kind)]
		added := ok && folded && runs[i].add(rank, host.Name)
		if !added {
			latest[string(kind)] = len(runs)
			runs = append(runs, rankRun{first: rank})
			runs[len(runs)-1].add(rank, host.Name)
		}
	}
	return runs
}

// add appends a rank if it continues the run, and reports whether it did.
func (r *rankRun) add(rank int, host string) bool {
	if r.count > 1 && rank != r.first+r.count*r.step {
		return false
	}
	onSameHost := r.hosts.Length == 1 && host == r.hosts.First
	onePerHost := r.hosts.Length == r.count
	continues := onSameHost || (onePerHost && r.hosts.Extend(host))
	if !continues {
		return false
	}
	r.count++
	if r.count == 2 {
		r.step = rank - r.first
	}
	return true
}

func rankTable(p *mapping.Plan, run rankRun, withGPUs bool) mapfile.RankTable {
	r := &p.Ranks[run.first]
	table := mapfile.RankTable{Rank: new(run.first), Host: new(run.hosts.String()), Port: nonZero(p.Hosts[r.Host].Port), NIC: r.NIC}
	if run.count > 1 {
		table.Count, table.Step = new(run.count), new(run.step)
	}
	if withGPUs {
		refs := make([]mapfile.GPURef, len(r.GPUs))
		for i, g := range r.GPUs {
			refs[i] = mapfile.GPURef(strconv.Itoa(g.Index))
		}
		table.GPUs = &refs
	}
	if !r.CPUs.IsEmpty() {
		table.CPUs = &r.CPUs
	}
	return table
}

func nonZero(n int) *int {
	if n == 0 {
		return nil
	}
	return &n
}
