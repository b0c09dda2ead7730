package control

import (
	"fmt"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
)

func TestSlowGPUs(t *testing.T) {
	busy := func(clock int, reasons ...string) wire.GPULoad {
		return wire.GPULoad{Percent: 99, Model: "H100", Clock: clock, ClockReasons: reasons}
	}
	for name, c := range map[string]struct {
		loads []wire.GPULoad
		want  string
	}{
		"all at the power cap": {loads: []wire.GPULoad{busy(1410, "power cap"), busy(1350, "power cap"), busy(1440, "power cap")}},
		"one is idle":          {loads: []wire.GPULoad{busy(1980), {Model: "H100", Clock: 345}}},
		"another model":        {loads: []wire.GPULoad{busy(1980), {Percent: 99, Model: "A100", Clock: 1410}}},
		"no clock is known":    {loads: []wire.GPULoad{busy(1980), busy(0)}},
		"one of two is slow": {
			loads: []wire.GPULoad{busy(990, "power brake"), busy(1980)},
			want:  "n GPU 0, of rank 0, is slow: 990 MHz, where the others have 1980; the driver's reason: power brake",
		},
	} {
		var ranks []event.RankState
		for i, load := range c.loads {
			rank := event.Rank{Number: i, Host: "n", GPUs: []mapping.GPU{{Index: i}}}
			ranks = append(ranks, event.RankState{Rank: rank, Report: wire.RankReport{GPUs: []wire.GPULoad{load}}})
		}
		clocks := clockTally{}
		for range leastReadings {
			clocks.add(ranks)
		}
		if got := fmt.Sprint(clocks.slow()); got != "["+c.want+"]" {
			t.Errorf("%s: got %s", name, got)
		}
	}
}
