package draw

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"slices"
	"strings"
)

// A box is a rectangle with lines of text, and below them a grid of smaller boxes.
type box struct {
	style    style
	lines    []line
	tooltip  string
	children []*box
	stacked  bool // one child a row
	tall     bool // rows grow to fill spare height
	even     bool // a short last row keeps the width of its cells

	shapes []shape // the ways to lay it out, by rising width and falling height
}

// A style is a box's colours and spacing. With no fill the box only groups its children.
type style struct {
	fill, stroke string
	padding, gap float64
	minWidth     float64
	centred      bool
}

// A line is a heading and a lighter remark after it. Either may be empty.
type line struct {
	heading, remark string
	size            float64
}

// A shape is one layout of a box.
type shape struct {
	width, height float64
	columns       int
	childWidth    float64 // each child takes its widest shape within this
}

const lineSpacing = 1.35

// width estimates a line's width, erring high, as the viewer's font is unknown.
func (l line) width() float64 {
	ems := func(text string) (sum float64) {
		for _, r := range text {
			switch {
			case strings.ContainsRune(" .,:;il()-·", r):
				sum += 0.33
			case r > 0x7f, strings.ContainsRune("mwMW@%", r):
				sum += 0.95
			case r >= 'A' && r <= 'Z':
				sum += 0.7
			default:
				sum += 0.58
			}
		}
		return sum
	}
	width := 1.08*ems(l.heading) + ems(l.remark)
	if l.heading != "" && l.remark != "" {
		width += 0.6
	}
	return width * l.size
}

func (b *box) textSize() (width, height float64) {
	for _, l := range b.lines {
		width, height = max(width, l.width()), height+l.size*lineSpacing
	}
	if len(b.lines) > 0 && len(b.children) > 0 {
		height += 4
	}
	return width, height
}

// shapeWithin returns the lowest shape that is no wider than width, or else the narrowest.
func (b *box) shapeWithin(width float64) shape {
	best := b.shapes[0]
	for _, s := range b.shapes {
		if s.width <= width {
			best = s
		}
	}
	return best
}

// rowSize measures children side by side.
func (b *box) rowSize(row []*box, childWidth float64) (width, height float64) {
	for _, child := range row {
		s := child.shapeWithin(childWidth)
		width, height = width+s.width, max(height, s.height)
	}
	return width + b.style.gap*float64(len(row)-1), height
}

// measure finds the possible shapes of a box, and of all the boxes in it.
func (b *box) measure() {
	const mostColumns, mostShapes = 32, 24
	widths := []float64{0}
	for _, child := range b.children {
		child.measure()
		for _, s := range child.shapes {
			widths = append(widths, s.width)
		}
	}
	slices.Sort(widths)
	widths = sample(slices.Compact(widths), mostShapes)

	textWidth, textHeight := b.textSize()
	var shapes []shape
	n := len(b.children)
	for columns := 1; columns == 1 || !b.stacked && columns <= min(n, mostColumns); columns++ {
		// Skip grids that would look ragged: those with many empty cells, or with any if n is a power of two.
		empty, isPowerOfTwo := (columns-n%columns)%columns, n&(n-1) == 0
		if empty > 1 && 8*empty > n || empty > 0 && isPowerOfTwo {
			continue
		}
		for _, childWidth := range widths {
			s := shape{width: textWidth, height: textHeight, columns: columns, childWidth: childWidth}
			for row := range slices.Chunk(b.children, columns) {
				width, height := b.rowSize(row, childWidth)
				s.width, s.height = max(s.width, width), s.height+height+b.style.gap
			}
			if n > 0 {
				s.height -= b.style.gap
			}
			s.width, s.height = max(s.width+2*b.style.padding, b.style.minWidth), s.height+2*b.style.padding
			shapes = append(shapes, s)
		}
	}
	slices.SortStableFunc(shapes, func(a, b shape) int { return cmp.Or(cmp.Compare(a.width, b.width), cmp.Compare(a.height, b.height)) })
	for _, s := range shapes {
		if len(b.shapes) == 0 || s.height < b.shapes[len(b.shapes)-1].height {
			b.shapes = append(b.shapes, s)
		}
	}
	b.shapes = sample(b.shapes, mostShapes)
}

// sample keeps at most n items, evenly spread from the first to the last.
func sample[T any](items []T, n int) []T {
	if len(items) <= n {
		return items
	}
	kept := make([]T, n)
	for i := range kept {
		kept[i] = items[i*(len(items)-1)/(n-1)]
	}
	return kept
}

// slideShape returns the shape that can be shown largest on a 16:9 slide.
func (b *box) slideShape() shape {
	extent := func(s shape) float64 { return max(s.width/16, s.height/9) }
	return slices.MinFunc(b.shapes, func(x, y shape) int { return cmp.Compare(extent(x), extent(y)) })
}

type rectangle struct{ x, y, width, height float64 }

// write draws a box in the given shape, stretched to fill an area.
func (b *box) write(out *strings.Builder, s shape, area rectangle) {
	if b.style.fill != "" {
		fmt.Fprintf(out, `<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" rx="4" fill="%s" stroke="%s">`,
			area.x, area.y, area.width, area.height, b.style.fill, cmp.Or(b.style.stroke, "none"))
		if b.tooltip != "" {
			fmt.Fprintf(out, "<title>%s</title>", escape(b.tooltip))
		}
		out.WriteString("</rect>\n")
	}
	pad := b.style.padding
	x, y, anchor := area.x+pad, area.y+pad, ""
	if b.style.centred {
		x, y, anchor = area.x+area.width/2, y+(area.height-s.height)/2, ` text-anchor="middle"`
	}
	for _, l := range b.lines {
		fmt.Fprintf(out, `<text x="%.1f" y="%.1f" font-size="%g"%s>`, x, y+l.size*1.02, l.size, anchor)
		space := 0.0
		if l.heading != "" {
			fmt.Fprintf(out, `<tspan font-weight="bold">%s</tspan>`, escape(l.heading))
			space = 0.6 * l.size
		}
		if l.remark != "" {
			fmt.Fprintf(out, `<tspan dx="%.1f" fill="#3f4a5a">%s</tspan>`, space, escape(l.remark))
		}
		out.WriteString("</text>\n")
		y += l.size * lineSpacing
	}

	_, textHeight := b.textSize()
	y = area.y + pad + textHeight
	rows := slices.Collect(slices.Chunk(b.children, s.columns))
	for _, row := range rows {
		width, height := b.rowSize(row, s.childWidth)
		if b.tall {
			height += (area.height - s.height) / float64(len(rows))
		}
		gaps := b.style.gap * float64(len(row)-1)
		room := area.width - 2*pad
		x := area.x + pad
		for _, child := range row {
			childShape := child.shapeWithin(s.childWidth)
			childWidth := childShape.width * (room - gaps) / (width - gaps)
			if b.even {
				childWidth = (room+b.style.gap)/float64(s.columns) - b.style.gap
			}
			// With room to spare, a lower shape may fit.
			child.write(out, child.shapeWithin(max(childWidth, childShape.width)), rectangle{x, y, childWidth, height})
			x += childWidth + b.style.gap
		}
		y += height + b.style.gap
	}
}

func escape(text string) string {
	var escaped strings.Builder
	_ = xml.EscapeText(&escaped, []byte(text)) // writing to a builder cannot fail
	return escaped.String()
}
