package check

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/health"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/hostset"
)

// A Report is what a check has found. Its exported fields are the documented JSON of `gorun check`.
type Report struct {
	OK    bool          `json:"ok"`
	Hosts []*hostResult `json:"hosts"`

	status                    int  // what gorun exits with, unless all is well
	measured                  bool // bandwidth was asked for
	problems, warnings, inUse hostset.Groups[string]
}

// A hostResult is what was found on one host. The JSON leaves out what was not tested.
type hostResult struct {
	Host        string           `json:"host"`
	OK          bool             `json:"ok"`
	Login       outcome          `json:"login,omitempty"`
	Agent       outcome          `json:"agent,omitempty"`
	Slots       *int             `json:"slots,omitempty"`
	GPUs        *int             `json:"gpus,omitempty"`
	Driver      string           `json:"driver,omitempty"`
	Program     outcome          `json:"program,omitempty"`
	HealthCheck outcome          `json:"health_check,omitempty"`
	Network     outcome          `json:"network,omitempty"`
	Links       []linkResult     `json:"links,omitempty"`
	InUse       []string         `json:"in_use,omitempty"`
	Findings    []health.Finding `json:"findings,omitempty"`
	Problems    []string         `json:"problems"`

	gpusInUse                        int
	gpuTest, driverTest, versionTest outcome
}

// A linkResult is the speed of one interface, in megabits a second.
type linkResult struct {
	Interface string  `json:"interface"`
	Address   string  `json:"address"`
	Sends     float64 `json:"send_mbits"`
	Receives  float64 `json:"receive_mbits"`
	OK        bool    `json:"ok"`
}

// An outcome is the result of one test on one host.
type outcome int

const (
	untested outcome = iota
	passed
	failed
)

func (o outcome) MarshalJSON() ([]byte, error) { return strconv.AppendBool(nil, o == passed), nil }

func (o outcome) String() string {
	return [...]string{untested: "-", passed: "ok", failed: "FAILED"}[o]
}

// Err returns nil if no host has a problem.
func (r *Report) Err() error {
	if r.OK {
		return nil
	}
	withProblems := slices.DeleteFunc(slices.Clone(r.Hosts), func(h *hostResult) bool { return h.OK })
	return event.Failf(r.status, "problems on %d of %s", len(withProblems), text.Plural(len(r.Hosts), "host"))
}

// JSON returns the report as one object.
func (r *Report) JSON() []byte {
	var out bytes.Buffer
	_ = event.WriteJSON(&out, r) // it holds nothing that can fail
	return out.Bytes()
}

// Table returns a row for each host, and then the links, what is in use, the warnings and the problems.
func (r *Report) Table() []byte {
	var out bytes.Buffer
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "HOST\tLOGIN\tAGENT\tSLOTS\tGPUS\tDRIVER\tPROGRAM\tNETWORK")
	for _, h := range r.Hosts {
		fmt.Fprintf(table, "%s\t%v\t%v\t%s\t%s\t%s\t%v\t%v\n",
			h.Host, h.Login, h.Agent, countCell(h.Slots), h.gpuCell(), h.driverCell(), h.Program, h.Network)
	}
	_ = table.Flush()
	if r.measured {
		r.writeLinks(&out)
	}
	if lines := r.inUse.Lines(); lines != nil {
		out.WriteString("\nin use by others:\n  " + strings.Join(lines, "\n  ") + "\n")
	}
	if lines := r.warnings.Lines(); lines != nil {
		out.WriteString("\nusable, but in need of attention:\n  " + strings.Join(lines, "\n  ") + "\n")
	}
	if lines := r.problems.Lines(); lines != nil {
		out.WriteString("\n" + strings.Join(lines, "\n") + "\n")
	}
	return out.Bytes()
}

func countCell(count *int) string {
	if count == nil {
		return "-"
	}
	return strconv.Itoa(*count)
}

func (h *hostResult) gpuCell() string {
	cell := countCell(h.GPUs)
	if h.gpusInUse > 0 {
		cell += fmt.Sprintf(" (%d in use)", h.gpusInUse)
	}
	if h.gpuTest == failed {
		cell += " (!)"
	}
	return cell
}

func (h *hostResult) driverCell() string {
	switch {
	case h.driverTest == failed || h.Driver == "":
		return h.driverTest.String()
	case h.versionTest == failed:
		return h.Driver + " (!)"
	}
	return h.Driver
}

func (r *Report) writeLinks(w io.Writer) {
	if !slices.ContainsFunc(r.Hosts, func(h *hostResult) bool { return len(h.Links) > 0 }) {
		fmt.Fprintln(w, "\nno bandwidth was measured: that takes two hosts with a subnet or an interface name in common")
		return
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nHOST\tLINK\tADDRESS\tSENDS\tRECEIVES")
	for _, h := range r.Hosts {
		for _, l := range h.Links {
			received := formatSpeed(l.Receives)
			if !l.OK { // a cell of its own would be aligned only with the slow rows next to it
				received = fmt.Sprintf("%-12s  SLOW", received)
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", h.Host, l.Interface, l.Address, formatSpeed(l.Sends), received)
		}
	}
	_ = table.Flush()
}

func formatSpeed(megabits float64) string {
	switch {
	case megabits == 0:
		return "nothing"
	case megabits >= 1000:
		return fmt.Sprintf("%.1f Gbit/s", megabits/1000)
	}
	return fmt.Sprintf("%.1f Mbit/s", megabits)
}
