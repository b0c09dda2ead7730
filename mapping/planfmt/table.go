package planfmt

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// unfoldedHosts is how many hosts a summary lists one by one.
const unfoldedHosts = 8

// WriteSummary writes the short table: a line for each host or, in a large job, for each series of identical hosts.
func WriteSummary(w io.Writer, p *mapping.Plan) error {
	hosts := hostsWithRanks(p)
	var rows [][]string
	for rest := hosts; len(rest) > 0; {
		n := 1
		for len(hosts) > unfoldedHosts && n < len(rest) && alike(p, rest[0], rest[n]) {
			n++
		}
		rows, rest = append(rows, summaryRow(p, rest[:n])), rest[n:]
	}
	var columns []column
	for c, header := range []string{"HOST", "RANKS", "GPUS", "CPUS", "NICS"} {
		columns = append(columns, column{header, func(b []byte, row int) []byte { return append(b, rows[row][c]...) }})
	}
	if err := writeColumns(w, title(p, len(hosts)), columns, len(rows)); err != nil {
		return err
	}
	return writeInUse(w, p, unfoldedHosts)
}

// WriteTable writes the full table: a line for each rank.
func WriteTable(w io.Writer, p *mapping.Plan) error {
	words := func(header string, of func(*mapping.Rank) string) column {
		return column{header, func(b []byte, rank int) []byte { return append(b, of(&p.Ranks[rank])...) }}
	}
	number := func(header string, shown bool, of func(rank int) int) column {
		return column{header, func(b []byte, rank int) []byte {
			if n := of(rank); shown && n >= 0 {
				return strconv.AppendInt(b, int64(n), 10)
			}
			return b
		}}
	}
	gpus := func(header string, of func(mapping.GPU) string) column {
		return words(header, func(r *mapping.Rank) string { return strings.Trim(text.Join(r.GPUs, ",", of), ",") })
	}
	err := writeColumns(w, title(p, len(hostsWithRanks(p))), []column{
		number("RANK", true, func(rank int) int { return rank }),
		words("HOST", func(r *mapping.Rank) string { return p.Hosts[r.Host].String() }),
		number("LOCAL", true, func(rank int) int { return p.Ranks[rank].LocalRank }),
		number("PROGRAM", p.Ranks[len(p.Ranks)-1].Program > 0, func(rank int) int { return p.Ranks[rank].Program }),
		gpus("GPU", func(g mapping.GPU) string { return strconv.Itoa(g.Index) }),
		number("DEVICE", p.Visibility == mapping.VisibilityNode, func(rank int) int { return p.Ranks[rank].Device }),
		words("CPUS", func(r *mapping.Rank) string { return r.CPUs.String() }),
		words("NUMA", func(r *mapping.Rank) string { return text.Sequence(r.NUMA) }),
		words("NIC", func(r *mapping.Rank) string { return r.NIC }),
		gpus("PCI", func(g mapping.GPU) string { return g.PCI }),
		gpus("UUID", func(g mapping.GPU) string { return g.UUID }),
	}, len(p.Ranks))
	if err != nil {
		return err
	}
	return writeInUse(w, p, math.MaxInt)
}

// writeInUse lists what others hold on the hosts, up to a number of lines.
func writeInUse(w io.Writer, p *mapping.Plan, most int) error {
	var lines []string
	for _, other := range inUse(p) {
		lines = append(lines, fmt.Sprintf("  %s: %s\n", hostfile.Host{Name: other.Host, Port: other.Port}, other.Claim))
	}
	if len(lines) == 0 {
		return nil
	}
	if len(lines) > most {
		lines = append(lines[:most], fmt.Sprintf("  and %d more, which `gorun map` lists\n", len(lines)-most))
	}
	_, err := io.WriteString(w, "in use by others:\n"+strings.Join(lines, ""))
	return err
}

func title(p *mapping.Plan, hosts int) string {
	line := text.Plural(len(p.Ranks), "rank") + " on " + text.Plural(hosts, "host")
	least, most := len(p.Ranks[0].GPUs), 0
	for i := range p.Ranks {
		least, most = min(least, len(p.Ranks[i].GPUs)), max(most, len(p.Ranks[i].GPUs))
	}
	switch {
	case most == 0:
		return line + ", no GPUs"
	case least < most:
		line += ", up to " + text.Plural(most, "GPU") + " each"
	default:
		line += ", " + text.Plural(most, "GPU") + " each"
	}
	if sharesGPUs(p) {
		line += ", shared"
	}
	if p.Visibility == mapping.VisibilityNode {
		return line + " (visibility node: a rank sees the job's GPUs on its host)"
	}
	return line + " (visibility own: a rank's GPU is its device 0)"
}

// alike reports whether two hosts' ranks get the same GPUs, CPUs and NICs.
func alike(p *mapping.Plan, a, b *mapping.Host) bool {
	return slices.EqualFunc(a.Ranks, b.Ranks, func(i, j int) bool {
		x, y := &p.Ranks[i], &p.Ranks[j]
		sameGPUs := slices.EqualFunc(x.GPUs, y.GPUs, func(g, h mapping.GPU) bool { return g.Index == h.Index })
		return sameGPUs && x.NIC == y.NIC && x.CPUs.Equal(y.CPUs)
	})
}

// summaryRow describes a series of identical hosts. GPUs are listed in the order of the ranks that have them.
func summaryRow(p *mapping.Plan, hosts []*mapping.Host) []string {
	names, ranks := text.HostList{}, make([]int, 0, len(hosts)*len(hosts[0].Ranks))
	var nics []string
	for _, h := range hosts {
		names.Add(h.String())
		ranks = append(ranks, h.Ranks...)
	}
	slices.Sort(ranks)
	var cpus topology.CPUSet
	for _, rank := range hosts[0].Ranks {
		r := &p.Ranks[rank]
		cpus = cpus.Union(r.CPUs)
		if r.NIC != "" && !slices.Contains(nics, r.NIC) {
			nics = append(nics, r.NIC)
		}
	}
	rankText := text.Sequence(ranks)
	if each := hosts[0].Ranks; len(hosts) > 1 && len(each) > 1 && each[1] > hosts[1].Ranks[0] {
		rankText += fmt.Sprintf(" (%d a host, dealt in turn)", len(each))
	} else if len(hosts) > 1 {
		rankText += fmt.Sprintf(" (%d a host)", len(each))
	}
	return []string{names.String(), rankText, text.Sequence(p.GPUIndexes(hosts[0])), cpus.String(), text.Elide(nics, 4)}
}

// A column of a table has a header, and a function that appends the text of a row's cell.
type column struct {
	header string
	cell   func(b []byte, row int) []byte
}

// writeColumns aligns n rows under a title, and leaves out the columns that are empty in all of them.
// It asks for each cell twice, so that a million rows need not be kept.
func writeColumns(w io.Writer, title string, all []column, n int) error {
	widest, line := make([]int, len(all)), []byte(nil)
	for row := range n {
		for i, c := range all {
			line = c.cell(line[:0], row)
			widest[i] = max(widest[i], len(line))
		}
	}
	var columns []column
	var widths []int
	for i, c := range all {
		if widest[i] > 0 {
			columns, widths = append(columns, c), append(widths, max(widest[i], len(c.header))+2)
		}
	}
	out, padding := bufio.NewWriterSize(w, outputBuffer), strings.Repeat(" ", slices.Max(widths))
	fmt.Fprintln(out, title)
	for row := -1; row < n; row++ {
		line = line[:0]
		for i, c := range columns {
			start := len(line)
			if row < 0 {
				line = append(line, c.header...)
			} else {
				line = c.cell(line, row)
			}
			if len(line) == start {
				line = append(line, '-')
			}
			if i < len(columns)-1 {
				line = append(line, padding[:widths[i]-utf8.RuneCount(line[start:])]...)
			}
		}
		if _, err := out.Write(append(line, '\n')); err != nil {
			return err
		}
	}
	return out.Flush()
}
