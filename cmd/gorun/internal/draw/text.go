package draw

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// Text writes a machine as a tree, followed by the matrix of connections, the routes between GPUs, and the ranks if there are any.
func Text(w io.Writer, m *topology.Machine, ranks []Rank) error {
	s := scene{m, ranks}
	out := new(strings.Builder)
	s.writePart(out, arrange(m), "", "")
	for _, note := range s.notes() {
		fmt.Fprintln(out, note)
	}
	s.writeMatrix(out)
	s.writeRoutes(out)
	s.writeRanks(out)
	_, err := io.WriteString(w, text.Align(out.String()))
	return err
}

// notes returns the facts that have no place in the tree.
func (s scene) notes() (notes []string) {
	if n := len(s.NVSwitches); n > 0 {
		notes = append(notes, fmt.Sprint("NVSwitches: ", n))
	}
	if s.DriverVersion != "" {
		notes = append(notes, "GPU driver: "+printable(s.DriverVersion))
	}
	if s.DriverFault != "" {
		notes = append(notes, "GPU driver: "+printable(s.DriverFault))
	}
	if n := len(s.Unclassified); n > 0 {
		notes = append(notes, "The description lists "+text.Plural(n, "device")+" without a class, so it may have more GPUs and NICs.")
	}
	return notes
}

func (s scene) writePart(out io.Writer, p *part, branch, indent string) {
	facts := append([]string{p.title}, p.details...)
	if p.kind == kindNUMA {
		facts = append(facts, "CPUs "+cmp.Or(p.cpus.String(), "none"))
	}
	if p.kind == kindGPU {
		gpu := s.GPUs[p.index]
		facts = append(facts, printable(gpu.UUID))
		if gpu.Integrated {
			facts = append(facts, "integrated")
		}
		if gpu.Fault != "" {
			facts = append(facts, "UNUSABLE, "+printable(gpu.Fault))
		}
	}
	if ranks := s.ranksOn(p); len(ranks) > 0 {
		facts = append(facts, "← "+text.Numbered("rank", ranks))
	}
	fmt.Fprintln(out, branch+join("  ", facts...))

	cores, children := partition(p.inner, (*part).hasOnlyCores)
	if n := len(coresIn(cores)); n > 0 {
		summary := &part{kind: kindOther, title: text.Plural(n, "core"), details: []string{strings.Join(cacheCounts(cores), ", ")}}
		children = append([]*part{summary}, children...)
	}
	children = append(children, p.devices...)
	for i, child := range children {
		if i < len(children)-1 {
			s.writePart(out, child, indent+"├─ ", indent+"│  ")
		} else {
			s.writePart(out, child, indent+"└─ ", indent+"   ")
		}
	}
}

func (s scene) writeMatrix(out io.Writer) {
	if len(s.GPUs) == 0 {
		return
	}
	fmt.Fprint(out, "\n\t")
	for i := range s.GPUs {
		fmt.Fprintf(out, "GPU%d\t", i)
	}
	for _, nic := range s.NICs {
		fmt.Fprintf(out, "%s\t", printable(nic.Name()))
	}
	fmt.Fprintln(out, "CPUs\tNUMA")

	var seen [topology.ClassSYS + 1]bool
	for i, gpu := range s.GPUs {
		fmt.Fprintf(out, "GPU%d\t", i)
		cell := func(c topology.Connection) {
			seen[c.Class] = true
			fmt.Fprintf(out, "%s\t", c)
		}
		for j := range s.GPUs {
			cell(s.Between(i, j))
		}
		for _, nic := range s.NICs {
			cell(s.PCIePath(gpu.Device, nic.Device))
		}
		fmt.Fprintf(out, "%s\t%s\n", cmp.Or(gpu.CPUs.String(), "-"), cmp.Or(text.Set(gpu.NUMA), "-"))
	}
	fmt.Fprintln(out)
	for class, meaning := range [...]string{
		topology.ClassSame:   "X\tthe same card",
		topology.ClassNVLink: "NV#\t# NVLinks",
		topology.ClassXGMI:   "XGMI\tAMD's links between GPUs",
		topology.ClassPIX:    "PIX\tat most one PCIe switch",
		topology.ClassPXB:    "PXB\tseveral PCIe switches",
		topology.ClassPHB:    "PHB\ta PCIe host bridge",
		topology.ClassNODE:   "NODE\tbetween the host bridges of a NUMA node",
		topology.ClassSYS:    "SYS\tbetween NUMA nodes",
	} {
		if seen[class] {
			fmt.Fprintln(out, "  "+meaning)
		}
	}
}

func (s scene) writeRoutes(out io.Writer) {
	r, ok := s.routes()
	if !ok {
		return
	}
	section := func(title string, lines ...string) {
		for _, line := range lines {
			fmt.Fprintf(out, "  %s\t%s\n", title, line)
			title = ""
		}
	}
	fmt.Fprintf(out, "\nRoutes between %ss\n", r.noun)
	groups := r.Groups()
	var lines []string
	for _, g := range groups {
		line := join(", ", groupNames[g.Class], speed(g.Bandwidth))
		if len(groups) > 1 && len(g.Ranks) > 1 {
			line += fmt.Sprint(", connector ", r.numbers[g.Connector])
		}
		lines = append(lines, r.members(g)+": "+line)
	}
	section("Groups", lines...)
	section("Ring", r.ring())
	section("Tree", r.tree()...)
	section("Paths", r.paths()...)
}

func (s scene) writeRanks(out io.Writer) {
	if len(s.ranks) == 0 {
		return
	}
	fmt.Fprintln(out, "\nRank\tCPUs\tGPUs\tNIC")
	for _, r := range s.ranks {
		gpus := text.Join(r.GPUs, ",", strconv.Itoa)
		fmt.Fprintf(out, "%d\t%s\t%s\t%s\n", r.Rank, cmp.Or(r.CPUs.String(), "any"), cmp.Or(gpus, "-"), cmp.Or(printable(r.NIC), "-"))
	}
}
