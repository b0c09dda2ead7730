package mapping

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

// unfoldedHosts is how many hosts a summary lists one by one.
const unfoldedHosts = 8

// WriteSummary writes the short table: a line for each host or, in a large job, for each run of like hosts.
func (p *Plan) WriteSummary(w io.Writer) error {
	hosts := p.busyHosts()
	var rows [][]string
	for rest := hosts; len(rest) > 0; {
		n := 1
		for len(hosts) > unfoldedHosts && n < len(rest) && p.alike(rest[0], rest[n]) {
			n++
		}
		rows, rest = append(rows, p.summaryRow(rest[:n])), rest[n:]
	}
	header := []string{"HOST", "RANKS", "GPUS", "CPUS", "NICS"}
	return writeColumns(w, p.title(len(hosts)), header, len(rows), func(i int) []string { return rows[i] })
}

// WriteTable writes the full table: a line for each rank.
func (p *Plan) WriteTable(w io.Writer) error {
	several := p.Ranks[len(p.Ranks)-1].Program > 0
	header := []string{"RANK", "HOST", "LOCAL", "PROGRAM", "GPU", "DEVICE", "CPUS", "NUMA", "NIC", "PCI", "UUID"}
	row := make([]string, 0, len(header))
	return writeColumns(w, p.title(len(p.busyHosts())), header, len(p.Ranks), func(rank int) []string {
		r := &p.Ranks[rank]
		var program, device string
		if several {
			program = strconv.Itoa(r.Program)
		}
		if p.Visibility == VisibilityNode && r.Device >= 0 {
			device = strconv.Itoa(r.Device)
		}
		return append(row,
			strconv.Itoa(rank), p.Hosts[r.Host].String(), strconv.Itoa(r.LocalRank), program,
			join(r.GPUs, GPU.indexText), device, r.CPUs.String(), numberList(r.NUMA), r.NIC,
			strings.Trim(join(r.GPUs, func(g GPU) string { return g.PCI }), ","),
			strings.Trim(join(r.GPUs, func(g GPU) string { return g.UUID }), ","),
		)
	})
}

func (p *Plan) busyHosts() []*Host {
	var hosts []*Host
	for i := range p.Hosts {
		if len(p.Hosts[i].Ranks) > 0 {
			hosts = append(hosts, &p.Hosts[i])
		}
	}
	return hosts
}

func (p *Plan) title(hosts int) string {
	title := plural(len(p.Ranks), "rank") + " on " + plural(hosts, "host")
	least, most := len(p.Ranks[0].GPUs), 0
	for _, r := range p.Ranks {
		least, most = min(least, len(r.GPUs)), max(most, len(r.GPUs))
	}
	switch {
	case most == 0:
		return title + ", no GPUs"
	case least < most:
		title += ", up to " + plural(most, "GPU") + " each"
	default:
		title += ", " + plural(most, "GPU") + " each"
	}
	if p.sharesGPUs() {
		title += ", shared"
	}
	if p.Visibility == VisibilityNode {
		return title + " (visibility node: a rank sees the job's GPUs on its host)"
	}
	return title + " (visibility own: a rank's GPU is its device 0)"
}

// alike reports whether two hosts' ranks get the same GPUs, CPUs and NICs.
func (p *Plan) alike(a, b *Host) bool {
	return slices.EqualFunc(a.Ranks, b.Ranks, func(i, j int) bool {
		x, y := &p.Ranks[i], &p.Ranks[j]
		return x.NIC == y.NIC && x.CPUs.Equal(y.CPUs) && slices.EqualFunc(x.GPUs, y.GPUs, func(g, h GPU) bool { return g.Index == h.Index })
	})
}

// summaryRow describes a run of like hosts. GPUs are listed in the order of the ranks that have them.
func (p *Plan) summaryRow(hosts []*Host) []string {
	names, ranks := make([]string, 0, len(hosts)), make([]int, 0, len(hosts)*len(hosts[0].Ranks))
	var nics []string
	var gpus []int
	for _, h := range hosts {
		names, ranks = append(names, h.String()), append(ranks, h.Ranks...)
	}
	slices.Sort(ranks)
	var cpus topology.CPUSet
	for _, rank := range hosts[0].Ranks {
		r := &p.Ranks[rank]
		gpus, cpus = append(gpus, gpuIndexes(r.GPUs)...), cpus.Union(r.CPUs)
		if r.NIC != "" && !slices.Contains(nics, r.NIC) {
			nics = append(nics, r.NIC)
		}
	}
	rankText := numberList(ranks)
	if each := hosts[0].Ranks; len(hosts) > 1 && len(each) > 1 && each[1] > hosts[1].Ranks[0] {
		rankText += fmt.Sprintf(" (%d a host, dealt in turn)", len(each))
	} else if len(hosts) > 1 {
		rankText += fmt.Sprintf(" (%d a host)", len(each))
	}
	return []string{foldNames(names), rankText, numberList(gpus), cpus.String(), elide(nics, 4)}
}

// writeColumns aligns n rows under a title, and leaves out the columns that are empty in all of them.
// It asks for each row twice, so that a million rows need not be kept.
func writeColumns(w io.Writer, title string, header []string, n int, row func(int) []string) error {
	widths, last := make([]int, len(header)), 0
	for i := range n {
		for column, cell := range row(i) {
			if cell != "" {
				widths[column], last = max(widths[column], len(cell), len(header[column])), max(last, column)
			}
		}
	}
	out, padding := bufio.NewWriterSize(w, outputBuffer), strings.Repeat(" ", slices.Max(widths)+2)
	writeRow := func(cells []string) {
		line := out.AvailableBuffer()
		for column, cell := range cells[:last] {
			if cell = cmp.Or(cell, "-"); widths[column] > 0 {
				line = append(append(line, cell...), padding[:widths[column]+2-utf8.RuneCountInString(cell)]...)
			}
		}
		_, _ = out.Write(append(append(line, cmp.Or(cells[last], "-")...), '\n')) // Flush reports an error
	}
	fmt.Fprintln(out, title)
	writeRow(header)
	for i := range n {
		writeRow(row(i))
	}
	return out.Flush()
}
