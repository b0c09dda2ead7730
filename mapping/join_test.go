package mapping_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/hostfile"
	. "github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

func TestJoining(t *testing.T) {
	for name, test := range map[string]struct {
		policy  Policy
		gpus    int
		program Program
		want    string // each new rank's host, local rank, GPUs and CPUs, and then each host's claim; or part of the error
	}{
		"free GPUs":      {gpus: 2, program: Program{Ranks: 2}, policy: Policy{BindTo: BindNone}, want: "a/0[1] b/0[0] a=[0 1] b=[0]"},
		"its own work":   {gpus: 2, program: Program{Ranks: 1}, policy: Policy{BindTo: BindNone, GPUBusy: GPUBusyRefuse}, want: "a/0[1] a=[0 1]"},
		"free cores":     {program: Program{Ranks: 1}, policy: Policy{BindTo: BindCore}, want: "a/0[]1,17 a=[]"},
		"a named host":   {program: Program{Ranks: 2, Hosts: []hostfile.Host{{Name: "b"}}}, want: "b/0[] b/1[] a=[] b=[]"},
		"another host":   {program: Program{Ranks: 1, Hosts: []hostfile.Host{{Name: "c"}}}, want: "c is not one of the job's hosts"},
		"too few slots":  {program: Program{Ranks: 4}, want: "4 ranks asked for, but only 3 free slots"},
		"oversubscribed": {program: Program{Ranks: 4}, policy: Policy{Oversubscribe: true}, want: "a/0[] a/1[] b/0[] b/1[]"},
		"too few GPUs":   {gpus: 2, program: Program{Ranks: 4}, policy: Policy{Oversubscribe: true}, want: "--gpu-share"},
		"no ranks":       {want: "0 ranks: the limit"},
	} {
		t.Run(name, func(t *testing.T) {
			first := Request{Hosts: []hostfile.Host{{Name: "a", Slots: 2}, {Name: "b", Slots: 2}}, Programs: []Program{{Ranks: 1}}, Policy: test.policy}
			running, err := placeOn(first, everywhere(test.gpus))
			if err != nil || first.Slots(running) != 4 {
				t.Fatalf("the first plan: %v, or not 4 slots", err)
			}
			plan, err := placeOn(first.Joining(running, []Program{test.program}), func(host string) Node {
				node := live(host, test.gpus)
				if host == "a" && test.gpus > 0 {
					node.Use = []topology.Use{{Busy: true}, {}}
				}
				return node
			})
			got := fmt.Sprint(err)
			if err == nil {
				got = describeJoiners(plan)
			}
			if !strings.Contains(got, test.want) {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func describeJoiners(plan *Plan) string {
	var words []string
	for _, r := range plan.Ranks {
		words = append(words, fmt.Sprintf("%s/%d%v%v", plan.Hosts[r.Host].Name, r.LocalRank, GPUIndexes(r.GPUs), r.CPUs))
	}
	for _, h := range plan.Hosts {
		words = append(words, fmt.Sprintf("%s=%v", h.Name, h.Claim().GPUs))
	}
	return strings.Join(words, " ")
}
