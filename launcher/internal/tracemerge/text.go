package tracemerge

import (
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// These limits keep the text on one screen.
const (
	maxSides   = 4
	maxTensors = 3
)

// Lines says what the records show. Ranks that gave none are named beside a finding, or if withSilent asks for that.
func (res Result) Lines(withSilent bool) (lines []string) {
	for _, f := range res.findings {
		lines = append(lines, f.heading())
		for _, s := range f.sides[:min(len(f.sides), maxSides)] {
			lines = append(lines, "  "+nameRanks(s.ranks)+" called "+describe(s.call))
		}
		if len(f.sides) > maxSides {
			lines = append(lines, "  other ranks made "+text.Plural(len(f.sides)-maxSides, "further call"))
		}
	}
	if len(res.silent) > 0 && (withSilent || res.Found()) {
		lines = append(lines, "no record of collectives came from "+nameRanks(res.silent))
	}
	// The stacks of such ranks may not show a wait, so this does not depend on withSilent.
	if len(res.noHook) > 0 {
		lines = append(lines, "--trace-collectives cannot reach "+nameRanks(res.noHook)+": PyTorch is not imported there, or Python did not load gorun's hook",
			"  a script that sets PYTHONPATH must keep the old value, as in PYTHONPATH=$PYTHONPATH:DIR, and python must run without -I, -E and -S")
	}
	return lines
}

func (f finding) heading() string {
	collective := fmt.Sprintf("collective #%d", f.number)
	if f.group.Name != "0" {
		collective += " of group " + text.Word(f.group.Name)
		if len(f.group.Members) > 0 {
			collective += " (" + nameRanks(f.group.Members) + ")"
		}
	}
	switch f.kind {
	case missing:
		return collective + " waits for " + nameRanks(f.culprit) + " to call it:"
	case skipped:
		return "the ranks first disagree on " + collective + ", which " + nameRanks(f.culprit) + " skipped:"
	case reordered:
		return "the ranks first disagree on " + collective + ", and call it and the next in different orders:"
	default:
		return "the ranks first disagree on " + collective + ":"
	}
}

func nameRanks(ranks []int) string {
	if len(ranks) == 1 {
		return "rank " + strconv.Itoa(ranks[0])
	}
	return "ranks " + text.ShortSet(ranks)
}

// describe returns words such as "all_reduce of Float[2, 4] in train (train.py:18)".
func describe(call *wire.TracedCall) string {
	out := call.Operation
	var tensors []string
	for _, t := range call.Inputs {
		tensors = append(tensors, t.Type+"["+text.Join(t.Shape, ", ", strconv.Itoa)+"]")
	}
	if len(tensors) > maxTensors {
		tensors = append(tensors[:maxTensors], "...")
	}
	if len(tensors) > 0 {
		out += " of " + strings.Join(tensors, ", ")
	}
	switch {
	case len(call.Callers) > 0:
		out += " in " + text.Join(call.Callers, ", from ", func(f stack.Frame) string {
			return fmt.Sprintf("%s (%s:%d)", f.Function, path.Base(f.File), f.Line)
		})
	case call.Backward:
		out += " in the backward pass"
	}
	return text.Masked(out)
}
