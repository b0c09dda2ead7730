package planfmt

import (
	"fmt"
	"strings"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/mapping"
)

// Changes returns a few lines on how p differs from an earlier plan in its size, hosts and GPUs.
func Changes(p *mapping.Plan, previous *mapping.Plan) []string {
	const shown = 8
	var lines []string
	if len(p.Ranks) != len(previous.Ranks) {
		lines = append(lines, fmt.Sprintf("the job has %s, where it had %d", text.Plural(len(p.Ranks), "rank"), len(previous.Ranks)))
	}
	before, after := hostParts(previous), hostParts(p)
	for _, h := range hostsWithRanks(previous) {
		if _, stays := after[h.String()]; !stays {
			lines = append(lines, fmt.Sprintf("%s: no ranks, where it had %s", h, before[h.String()]))
		}
	}
	var renumbered text.HostList
	for _, h := range hostsWithRanks(p) {
		was, had := before[h.String()]
		switch now := after[h.String()]; {
		case !had:
			lines = append(lines, fmt.Sprintf("%s: %s, where it had none", h, now))
		case was.gpus != now.gpus || was.count != now.count:
			lines = append(lines, fmt.Sprintf("%s: %s, where it had %s", h, now, was))
		case was.ranks != now.ranks:
			renumbered.Add(h.String())
		}
	}
	if len(lines) > shown {
		lines = append(lines[:shown], "and "+text.Plural(len(lines)-shown, "more host"))
	}
	if renumbered.Count > 0 {
		lines = append(lines, renumbered.String()+": ranks keep their places, under other numbers")
	}
	return lines
}

// hostPart is what a plan puts on one host.
type hostPart struct {
	count       int
	ranks, gpus string
}

func (h hostPart) String() string {
	noun := "ranks "
	if h.count == 1 {
		noun = "rank "
	}
	return strings.TrimSuffix(noun+h.ranks+" on GPU "+h.gpus, " on GPU ")
}

func hostParts(p *mapping.Plan) map[string]hostPart {
	parts := map[string]hostPart{}
	for _, h := range hostsWithRanks(p) {
		parts[h.String()] = hostPart{len(h.Ranks), text.Sequence(h.Ranks), text.Sequence(p.GPUIndexes(h))}
	}
	return parts
}
