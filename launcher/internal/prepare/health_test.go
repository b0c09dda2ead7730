package prepare

import (
	"slices"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/hostset"
)

func TestCutOffHosts(t *testing.T) {
	for name, c := range map[string]struct {
		hosts int
		fails func(from, to int) bool
		want  []int
	}{
		"all is well":             {4, func(int, int) bool { return false }, nil},
		"a firewall everywhere":   {4, func(int, int) bool { return true }, nil},
		"one host":                {3, func(from, to int) bool { return from == 0 || to == 0 }, []int{0}},
		"one host takes no calls": {4, func(_, to int) bool { return to == 2 }, []int{2}},
		"one host makes no calls": {4, func(from, _ int) bool { return from == 2 }, []int{2}},
		"two hosts":               {5, func(from, to int) bool { return from%2 == 1 || to%2 == 1 }, []int{1, 3}},
		"one pair":                {4, func(from, to int) bool { return from == 1 && to == 3 }, []int{3}},
		"a switch of two hosts":   {6, func(from, to int) bool { return (from < 2) != (to < 2) }, []int{0, 1}},
		"one host of many":        {500, func(from, to int) bool { return from == 321 || to == 321 }, []int{321}},
	} {
		var probe hostset.Probe
		for number := range c.hosts {
			probe.Hosts = append(probe.Hosts, &pool.Host{Number: number})
		}
		var results []hostset.ProbeResult
		for i, from := range probe.Hosts {
			for _, to := range probe.PeersOf(i) {
				result := hostset.ProbeResult{From: from, To: to}
				if c.fails(from.Number, to.Number) {
					result.Problem = "no route to host"
				}
				results = append(results, result)
			}
		}
		var got []int
		for _, s := range cutOffHosts(results) {
			got = append(got, s.Host)
		}
		slices.Sort(got)
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got hosts %v, want %v", name, got, c.want)
		}
	}
}
