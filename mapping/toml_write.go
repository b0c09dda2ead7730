package mapping

import (
	"bytes"
	"fmt"
	"io"

	"github.com/BurntSushi/toml"

	"github.com/gorun-hpc/gorun/hostfile"
)

// unfoldedRanks is the largest plan that is written with a [[rank]] for each rank, which is easier to edit.
const unfoldedRanks = 10_000

var errPlanTooLarge = fmt.Errorf("the plan is too irregular to fit the limit of %d MiB for a mapping file; "+
	"keep its hostfile and flags, or use --format json", hostfile.MaxFileSize>>20)

// WriteTOML writes a mapping file that alone reproduces the plan. It names GPUs by index, so it still holds
// when a card is replaced. If the file would be too large for [ParseFile], it writes nothing and says so.
func (p *Plan) WriteTOML(w io.Writer) error {
	return p.writeTOML(w, len(p.Ranks) > unfoldedRanks)
}

func (p *Plan) writeTOML(w io.Writer, fold bool) error {
	doc := document{
		Version:  new(fileVersion),
		Size:     new(len(p.Ranks)),
		NoGPU:    !p.HasGPUs(),
		GPUShare: p.sharesGPUs(),
		BindTo:   string(BindNone), // for the ranks that have no cpus below
	}
	if p.Visibility != VisibilityOwn {
		doc.GPUVisibility = p.Visibility
	}
	if p.GPUIDs != (Policy{Visibility: p.Visibility}).over(Policy{}).GPUIDs {
		doc.GPUIDs = p.GPUIDs
	}
	runs := p.rankRuns(fold, true)
	if fold {
		if acrossLocalRanks := p.rankRuns(fold, false); len(acrossLocalRanks) < len(runs) {
			runs = acrossLocalRanks
		}
	}
	if len(runs) > hostfile.MaxFileSize/len("\n[[rank]]\nrank = 0\nhost = 'a'\n") {
		return errPlanTooLarge
	}
	doc.Hosts = p.hostTables(fold)
	for _, run := range runs {
		doc.Ranks = append(doc.Ranks, p.rankTable(run, !doc.NoGPU))
	}
	var file boundedFile
	encoder := toml.NewEncoder(&file)
	encoder.Indent = ""
	if err := encoder.Encode(doc); err != nil {
		return err
	}
	_, err := file.text.WriteTo(w)
	return err
}

// boundedFile holds no more than ParseFile accepts.
type boundedFile struct{ text bytes.Buffer }

func (f *boundedFile) Write(b []byte) (int, error) {
	if f.text.Len()+len(b) > hostfile.MaxFileSize {
		return 0, errPlanTooLarge
	}
	return f.text.Write(b)
}

func (p *Plan) hostTables(fold bool) []hostTable {
	var tables []hostTable
	for rest := p.hostsWithRanks(); len(rest) > 0; {
		h := rest[0]
		var names nameRun
		names.extend(h.Name)
		for rest = rest[1:]; fold && len(rest) > 0 && sameSettings(h, rest[0]) && names.extend(rest[0].Name); {
			rest = rest[1:]
		}
		table := hostTable{Name: names.String(), User: h.User, Port: nonZero(h.Port), Slots: new(len(h.Ranks)), MaxSlots: nonZero(h.MaxSlots)}
		if table.GPUs = nonZero(h.declarable); h.GPUs == hostfile.None {
			table.GPUs = new(0)
		}
		tables = append(tables, table)
	}
	return tables
}

func sameSettings(a, b *Host) bool {
	return a.User == b.User && a.Port == b.Port && len(a.Ranks) == len(b.Ranks) && a.MaxSlots == b.MaxSlots &&
		a.GPUs == b.GPUs && a.declarable == b.declarable
}

// A rankRun is evenly spaced ranks with the same GPUs, CPUs and NIC, all on one host or one on each of a range.
type rankRun struct {
	first, step, count int
	hosts              nameRun
}

// rankRuns covers the plan with runs, of one rank each unless fold is set.
// Like hosts fold best if a run keeps to one local rank, and crowded hosts if it does not.
func (p *Plan) rankRuns(fold, byLocalRank bool) []rankRun {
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
		if i, ok := latest[string(kind)]; !ok || !fold || !runs[i].extend(rank, host.Name) {
			latest[string(kind)] = len(runs)
			runs = append(runs, rankRun{first: rank})
			runs[len(runs)-1].extend(rank, host.Name)
		}
	}
	return runs
}

func (r *rankRun) extend(rank int, host string) bool {
	if r.count > 1 && rank != r.first+r.count*r.step {
		return false
	}
	stays := r.hosts.length == 1 && host == r.hosts.first
	if !stays && (r.hosts.length != r.count || !r.hosts.extend(host)) {
		return false
	}
	if r.count++; r.count == 2 {
		r.step = rank - r.first
	}
	return true
}

func (p *Plan) rankTable(run rankRun, withGPUs bool) rankTable {
	r := &p.Ranks[run.first]
	table := rankTable{Rank: new(run.first), Host: new(run.hosts.String()), Port: nonZero(p.Hosts[r.Host].Port), NIC: r.NIC}
	if run.count > 1 {
		table.Count, table.Step = new(run.count), new(run.step)
	}
	if withGPUs {
		refs := make([]gpuRef, len(r.GPUs))
		for i, g := range r.GPUs {
			refs[i] = gpuRef(g.indexText())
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
