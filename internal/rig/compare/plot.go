package main

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/bench"
)

// The plot has two panels in a row. These are in pixels.
const (
	panelWidth, panelHeight = 480.0, 310.0
	axisLeft, axisRight     = 58.0, panelWidth - 22
	axisTop, axisBottom     = 52.0, panelHeight - 36
	legendHeight            = 66.0
)

// colours follow bench.Compared. They are Okabe and Ito's, which stay apart for colour-blind readers.
var colours = []string{"#0072b2", "#000000", "#e69f00", "#009e73", "#d55e00", "#56b4e9", "#cc79a7"}

func colourOf(op string) string { return colours[slices.Index(bench.Compared, op)] }

type canvas struct{ strings.Builder }

func (c *canvas) add(format string, args ...any) { fmt.Fprintf(c, format+"\n", args...) }

func (c *canvas) text(x, y float64, attributes, text string) {
	c.add(`<text x="%.1f" y="%.1f" %s>%s</text>`, x, y, attributes, html.EscapeString(text))
}

func (c *canvas) dot(x, y float64, op, title string) {
	c.add(`<circle cx="%.1f" cy="%.1f" r="3.5" fill="%s"><title>%s</title></circle>`, x, y, colourOf(op), html.EscapeString(title))
}

// plot draws each setting's ratios for the seven operations against size, on one logarithmic scale.
func plot(reports []*report) string {
	reports, _ = partition(reports, func(w *report) bool {
		return slices.ContainsFunc(w.rows, func(r *row) bool { return r.seven && w.toPeers(r) > 0 })
	})
	low, high := -2.0, 1.0 // powers of two
	for _, w := range reports {
		seven, _ := w.sets()
		for _, r := range seven {
			power := math.Log2(w.toPeers(r))
			low, high = min(low, math.Floor(power)), max(high, math.Ceil(power))
		}
	}
	var c canvas
	width, height := 2*panelWidth, legendHeight+float64((len(reports)+1)/2)*panelHeight
	c.add(`<svg xmlns="http://www.w3.org/2000/svg" width="%g" height="%g" viewBox="0 0 %[1]g %[2]g" font-family="sans-serif" font-size="12">`, width, height)
	c.add(`<rect width="%g" height="%g" fill="white"/>`, width, height)
	c.text(axisLeft, 28, `font-size="17" font-weight="bold"`, "gorun's time over the best MPI library's (lower is better)")
	for i, op := range bench.Compared {
		x := axisLeft + 4 + 100*float64(i)
		c.dot(x, 50, op, op)
		c.text(x+9, 54, "", op)
	}
	for i, w := range reports {
		c.add(`<g transform="translate(%g %g)">`, float64(i%2)*panelWidth, legendHeight+float64(i/2)*panelHeight)
		c.panel(w, low, high)
		c.add(`</g>`)
	}
	c.add(`</svg>`)
	return c.String()
}

func (c *canvas) panel(w *report, low, high float64) {
	rows, _ := w.sets()
	var sizes []bench.Size
	for _, r := range rows {
		sizes = append(sizes, r.size)
	}
	slices.Sort(sizes)
	sizes = slices.Compact(sizes)
	x := func(size bench.Size) float64 {
		return axisLeft + (axisRight-axisLeft)*(float64(slices.Index(sizes, size))+0.5)/float64(len(sizes))
	}
	y := func(ratio float64) float64 {
		return axisBottom - (axisBottom-axisTop)*(math.Log2(ratio)-low)/(high-low)
	}
	rule := func(ratio float64, style string) {
		c.add(`<line x1="%g" x2="%g" y1="%.1f" y2="%.1[3]f" %s/>`, axisLeft, axisRight, y(ratio), style)
	}

	average, _ := mean(rows, w.toPeers)
	worst := w.worst(rows)
	c.text(axisLeft, 24, `font-size="14" font-weight="bold"`, w.title)
	c.text(axisLeft, 42, `fill="#555"`, fmt.Sprintf("geometric mean %.2f (dashed); worst %.2f, %v", average, w.toPeers(worst), worst))
	c.add(`<rect x="%g" y="%g" width="%g" height="%.1f" fill="#fbeceb"/>`, axisLeft, axisTop, axisRight-axisLeft, y(1)-axisTop)
	c.text(axisRight-6, axisTop+15, `text-anchor="end" fill="#a33"`, "gorun is slower")
	for power := low; power <= high; power++ {
		ratio := math.Exp2(power)
		rule(ratio, `stroke="#ddd"`)
		label := fmt.Sprint(ratio)
		if ratio < 1 {
			label = fmt.Sprint("1/", 1/ratio)
		}
		c.text(axisLeft-8, y(ratio)+4, `text-anchor="end" fill="#555"`, label)
	}
	rule(1, `stroke="#555"`)
	rule(average, `stroke="#555" stroke-dasharray="5 4"`)
	for _, size := range sizes {
		c.text(x(size), axisBottom+18, `text-anchor="middle" fill="#555"`, size.String())
	}
	for _, op := range bench.Compared {
		var points []string
		for _, r := range rows {
			if r.name == op {
				points = append(points, fmt.Sprintf("%.1f,%.1f", x(r.size), y(w.toPeers(r))))
				c.dot(x(r.size), y(w.toPeers(r)), op, fmt.Sprintf("%v: %.2f", r, w.toPeers(r)))
			}
		}
		c.add(`<polyline points="%s" fill="none" stroke="%s" stroke-width="1.8"/>`, strings.Join(points, " "), colourOf(op))
	}
}
