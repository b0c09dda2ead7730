package control

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
)

const (
	// busyPercent is the load from which a GPU's clock counts. An idle GPU lowers its own.
	busyPercent = 10
	// leastReadings is how often a GPU must have been found busy to be compared.
	leastReadings = 3
	// slowShare is the share of its peers' clock below which a GPU is slow. Like cards at their power cap differ by a few percent.
	slowShare = 0.9
)

// A slowGPU is one that has run at a lower clock than the job's other GPUs of the same model.
type slowGPU struct {
	Host       string   `json:"host"`
	Index      int      `json:"index"`
	Rank       int      `json:"rank"` // the first that uses it
	Clock      int      `json:"mhz"`
	PeersClock int      `json:"peers_mhz"`
	Reasons    []string `json:"reasons"` // those that the driver gave in most readings
}

func (g slowGPU) String() string {
	return fmt.Sprintf("%s GPU %d, of rank %d, is slow: %d MHz, where the others have %d; the driver's reason: %s",
		g.Host, g.Index, g.Rank, g.Clock, g.PeersClock, cmp.Or(strings.Join(g.Reasons, ", "), "none"))
}

// A clockTally sums the clocks of a job's GPUs while they are busy.
type clockTally map[gpuID]*clockReadings

type gpuID struct {
	host  string
	index int
}

type clockReadings struct {
	gpuID
	model            string
	rank, count, sum int
	reasons          map[string]int
}

func (r *clockReadings) mean() int { return r.sum / r.count }

func (t clockTally) add(ranks []event.RankState) {
	for _, r := range ranks {
		if len(r.Report.GPUs) != len(r.Rank.GPUs) {
			continue
		}
		for i, load := range r.Report.GPUs {
			id := gpuID{r.Rank.Host, r.Rank.GPUs[i].Index}
			if t[id] == nil {
				t[id] = &clockReadings{gpuID: id, model: load.Model, rank: r.Rank.Number, reasons: map[string]int{}}
			}
			readings := t[id]
			if load.Clock == 0 || load.Percent < busyPercent || readings.rank != r.Rank.Number {
				continue
			}
			readings.count++
			readings.sum += load.Clock
			for _, reason := range load.ClockReasons {
				readings.reasons[reason]++
			}
		}
	}
}

// slow compares each GPU with the median of its model, and returns the slow ones by rank.
func (t clockTally) slow() (gpus []slowGPU) {
	byModel := map[string][]*clockReadings{}
	for _, r := range t {
		if r.count >= leastReadings {
			byModel[r.model] = append(byModel[r.model], r)
		}
	}
	for _, peers := range byModel {
		slices.SortFunc(peers, func(a, b *clockReadings) int { return cmp.Compare(a.mean(), b.mean()) })
		median := peers[len(peers)/2].mean()
		for _, r := range peers {
			if float64(r.mean()) < slowShare*float64(median) {
				gpus = append(gpus, slowGPU{r.host, r.index, r.rank, r.mean(), median, r.usualReasons()})
			}
		}
	}
	slices.SortFunc(gpus, func(a, b slowGPU) int { return cmp.Or(a.Rank-b.Rank, a.Index-b.Index) })
	return gpus
}

func (r *clockReadings) usualReasons() []string {
	usual := []string{}
	for _, reason := range slices.Sorted(maps.Keys(r.reasons)) {
		if 2*r.reasons[reason] >= r.count {
			usual = append(usual, reason)
		}
	}
	return usual
}
