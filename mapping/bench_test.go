package mapping_test

import (
	"fmt"
	"testing"

	"github.com/gorun-hpc/gorun/hostfile"
	. "github.com/gorun-hpc/gorun/mapping"
)

// BenchmarkPlan times all that a dry run does to plan, from the reading of the hosts on.
// The time for each rank should not grow with the job.
func BenchmarkPlan(b *testing.B) {
	machine := twoSockets(8)
	for _, perHost := range []int{8, 1} {
		for _, ranks := range []int{10_000, 100_000, 1_000_000} {
			b.Run(fmt.Sprintf("ranks=%d/perHost=%d", ranks, perHost), func(b *testing.B) {
				for b.Loop() {
					hosts, err := hostfile.ParseList(fmt.Sprintf("n[1-%d]:%d", ranks/perHost, perHost))
					if err != nil {
						b.Fatal(err)
					}
					request := Request{Hosts: hosts, Programs: []Program{{Ranks: ranks}}, Policy: Policy{MapBy: MapByNode}}
					plan, err := PlaceOffline(request, machine)
					if err != nil || len(plan.Ranks) != ranks {
						b.Fatal(err)
					}
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*ranks), "ns/rank")
			})
		}
	}
}

// BenchmarkPlanAroundOthers times planning on hosts of two models, where other jobs hold some of the GPUs.
// The time for each rank should not grow with the job.
func BenchmarkPlanAroundOthers(b *testing.B) {
	for _, count := range []int{1_000, 10_000, 100_000} {
		b.Run(fmt.Sprint("hosts=", count), func(b *testing.B) {
			hosts, nodes := hostList(fmt.Sprintf("n[1-%d]", count)), make([]Node, count)
			for i, h := range hosts {
				nodes[i] = lab(map[string]string{h.Name: []string{"Hhhh", "llll", "HHhh", "LLLl"}[i%4]})(h.Name)
			}
			request := Request{Hosts: hosts, Programs: []Program{{Ranks: 2 * count}}}
			for b.Loop() {
				if _, err := Place(request, nodes); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*2*count), "ns/rank")
		})
	}
}
