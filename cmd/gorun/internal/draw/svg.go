package draw

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// Font sizes.
const (
	largest = 20
	large   = 15
	normal  = 13
	small   = 11
)

// maxDetailedCores is the most cores for which each L1 and L2 cache gets a box.
const maxDetailedCores = 8

var styles = [...]style{
	kindMachine:    {fill: "#ffffff", padding: 16, gap: 10},
	kindPackage:    {fill: "#eef1f5", stroke: "#8793a4", padding: 9, gap: 8},
	kindNUMA:       {fill: "#e1ecf8", stroke: "#7fa3cd", padding: 8, gap: 6},
	kindL3:         {fill: "#fbfcfe", stroke: "#b4bfcd", padding: 5, gap: 3},
	kindL2:         {fill: "#f1f3f7", stroke: "#b4bfcd", padding: 5, gap: 3},
	kindL1:         {fill: "#fbfcfe", stroke: "#b4bfcd", padding: 5, gap: 3},
	kindCore:       {fill: "#dde1e8", stroke: "#98a3b3", padding: 3, minWidth: 28, centred: true},
	kindHostBridge: {fill: "#f7f8fa", stroke: "#b4bfcd", padding: 6, gap: 5},
	kindSwitch:     {fill: "#fdf6e3", stroke: "#d3b866", padding: 6, gap: 5},
	kindGPU:        {fill: "#d9f0d3", stroke: "#4f9a45", padding: 6, gap: 3},
	kindNIC:        {fill: "#ebe2f6", stroke: "#9477bd", padding: 6, gap: 3},
	kindOther:      {fill: "#f7f8fa", stroke: "#98a3b3", padding: 6},
}

// SVG writes a picture of a machine as nested boxes, shaped for a slide. Each rank has a colour on its cores, GPUs and NIC.
func SVG(w io.Writer, m *topology.Machine, ranks []Rank) error {
	s := scene{m, ranks}
	root := s.box(arrange(m))
	if legend := s.legend(); len(legend.lines) > 0 {
		root.children = append(root.children, legend)
	}
	root.measure()
	shape := root.slideShape()

	var out strings.Builder
	fmt.Fprintf(&out, `<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%.0f" viewBox="0 0 %.0[1]f %.0[2]f"`,
		shape.width, shape.height)
	out.WriteString(` font-family="Helvetica, Arial, sans-serif" fill="#141a22">`)
	fmt.Fprintf(&out, "\n<title>%s</title>\n", escape(machineName(m)+": "+countParts(m)))
	root.write(&out, shape, rectangle{0, 0, shape.width, shape.height})
	out.WriteString("</svg>\n")
	_, err := io.WriteString(w, out.String())
	return err
}

func (s scene) box(p *part) *box {
	b := &box{style: styles[p.kind], stacked: true, tall: p.kind == kindPackage}
	remark := join(", ", p.details...)
	switch p.kind {
	case kindCore:
		return s.coreBox(p)
	case kindGPU, kindNIC, kindOther:
		return s.deviceBox(p)
	case kindMachine:
		b.lines = []line{{p.title, "", largest}, {"", remark, normal}}
	case kindPackage:
		b.lines = []line{{p.title, remark, large}}
	case kindNUMA:
		b.lines = []line{{p.title, remark, normal}}
	default:
		b.lines, b.tooltip = []line{{p.title, p.details[0], small}}, remark
	}

	inner := p.inner
	if len(s.Cores) > maxDetailedCores { // small caches become a line of text
		folded, rest := partition(inner, func(q *part) bool { return q.hasOnlyCores() && (q.kind > kindL3 || len(coresIn(q.inner)) <= 2) })
		if caches := cacheCounts(folded); len(caches) > 0 {
			b.lines = append(b.lines, line{"", strings.Join(caches, ", "), small - 1})
		}
		inner = rest
		s.addGrid(b, coresIn(folded), 3)
	}
	withCPUs, memoryOnly := partition(inner, func(q *part) bool { return len(q.inner)+len(q.devices) > 0 || q.kind == kindCore })
	s.addGrid(b, withCPUs, b.style.gap)
	s.addGrid(b, memoryOnly, b.style.gap)
	s.addGrid(b, p.devices, b.style.gap)
	return b
}

func (s scene) addGrid(b *box, parts []*part, gap float64) {
	if len(parts) == 0 {
		return
	}
	grid := &box{style: style{gap: gap}, tall: parts[0].kind <= kindNUMA, even: parts[0].kind == kindCore}
	for _, p := range parts {
		if p.kind == kindHostBridge && len(p.devices) == 1 { // a bridge above one device is not worth a box
			p = p.devices[0]
		}
		grid.children = append(grid.children, s.box(p))
	}
	b.children = append(b.children, grid)
}

func (s scene) coreBox(p *part) *box {
	b := &box{style: styles[kindCore], tooltip: text.Numbered("CPU", p.cpus.IDs())}
	b.lines = []line{{"", strconv.Itoa(p.cpus.First()), small}}
	if len(s.Cores) <= maxDetailedCores {
		b.lines, b.style.padding = []line{{"Core", "", normal}, {"", b.tooltip, small}}, 8
	}
	if ranks := s.ranksOn(p); len(ranks) > 0 {
		b.style.fill, b.tooltip = s.colour(ranks), b.tooltip+": "+text.Numbered("rank", ranks)
		label := "r" + strconv.Itoa(ranks[0])
		if len(s.Cores) <= maxDetailedCores {
			label = text.Shorten(text.Numbered("rank", ranks), 20)
		} else if len(ranks) > 1 {
			label += "+"
		}
		b.lines = append(b.lines, line{label, "", small})
	}
	return b
}

func (s scene) deviceBox(p *part) *box {
	b := &box{style: styles[p.kind], tooltip: join(", ", p.details...)}
	b.lines = []line{{text.Shorten(p.title, 28), "", normal}, {"", text.Shorten(p.details[0], 28), small}}
	if p.kind == kindGPU {
		gpu := s.GPUs[p.index]
		b.lines[0].remark = size(gpu.Memory)
		b.lines = append(b.lines, line{"", printable(gpu.PCI), small})
		b.tooltip = join(", ", b.tooltip, printable(gpu.UUID), printable(gpu.Fault))
		if gpu.Fault != "" {
			cause, _, _ := strings.Cut(printable(gpu.Fault), ":")
			b.style.fill, b.style.stroke = "#fbdcdc", "#c44545"
			b.lines = append(b.lines, line{"unusable", text.Shorten(cause, 28), small})
		}
	}
	if p.kind == kindNIC && s.NICs[p.index].Down {
		b.lines[0].remark = "no link"
	}
	b.lines = slices.DeleteFunc(b.lines, func(l line) bool { return l.heading+l.remark == "" })

	const mostTags = 4
	tag := func(ranks ...int) {
		tagStyle := style{fill: s.colour(ranks), stroke: "#5b6675", padding: 2, minWidth: 48, centred: true}
		b.children = append(b.children, &box{style: tagStyle, lines: []line{{text.Shorten(text.Numbered("rank", ranks), 24), "", small}}})
	}
	if ranks := s.ranksOn(p); len(ranks) > mostTags {
		tag(ranks...)
	} else {
		for _, rank := range ranks {
			tag(rank)
		}
	}
	return b
}

// colour returns a rank's colour, or a neutral one for several ranks.
func (s scene) colour(ranks []int) string {
	palette := [...]string{
		"#8ec3f5", "#ffb874", "#93d98b", "#f79a97", "#c7a9ee", "#f3dc62", "#7fdcd6", "#f5a9d5",
		"#c3d96b", "#d6b39a", "#a9b4f7", "#6fc9a8",
	}
	if len(ranks) > 1 {
		return "#ffe9c7"
	}
	return palette[slices.IndexFunc(s.ranks, func(r Rank) bool { return r.Rank == ranks[0] })%len(palette)]
}

// legend describes what boxes cannot show: the links between GPUs, and the ring.
func (s scene) legend() *box {
	const mostCharacters = 150
	b := &box{}
	add := func(heading, remark string) {
		b.lines = append(b.lines, line{heading, text.Shorten(remark, mostCharacters), normal})
	}
	if r, ok := s.routes(); ok {
		var islands []string
		heading := ""
		for _, g := range r.Groups() {
			if g.Class == topology.ClassNVLink || g.Class == topology.ClassXGMI {
				heading, _, _ = strings.Cut(groupNames[g.Class], " ")
				islands = append(islands, r.members(g)+" at "+speed(g.Bandwidth))
			}
		}
		if len(islands) > 0 {
			add(heading, strings.Join(islands, "; "))
		}
		add("Ring of "+r.noun+"s", r.ring())
	}
	if unbound := s.ranksWhere(func(r Rank) bool { return r.CPUs.IsEmpty() }); len(unbound) > 0 {
		add("Not bound to cores", text.Numbered("rank", unbound))
	}
	for _, note := range s.notes() {
		add("", note)
	}
	if len(s.Cores) > maxDetailedCores {
		b.lines = append(b.lines, line{"", "Each small box is a core, numbered by its first hardware thread.", small})
	}
	return b
}
