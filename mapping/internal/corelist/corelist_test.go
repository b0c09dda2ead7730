package corelist

import (
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

func TestPick(t *testing.T) {
	// The machine has two sockets of two cores, and core n has the hardware threads n and n+4.
	m := &topology.Machine{Packages: []topology.Package{{CPUs: topology.NewCPUSet(0, 1, 4, 5)}, {CPUs: topology.NewCPUSet(2, 3, 6, 7)}}}
	for core := range 4 {
		m.Cores = append(m.Cores, topology.Core{CPUs: topology.NewCPUSet(core, core+4)})
	}
	for _, c := range []struct {
		list    string
		threads bool
		want    string
	}{
		{"3,0-1,0", false, "3,7 0,4 1,5"},
		{"1:*", false, "2,6 3,7"},
		{"S1:C1;0", false, "3,7 0,4"},
		{"1-2", true, "4 1"},
		{"2:0", false, "has no socket 2, as it has 2 sockets, numbered from 0"},
		{"1:2", false, "has no core 2 in socket 1, as it allows 2, numbered from 0"},
	} {
		list, err := Parse(c.list)
		if err != nil {
			t.Fatalf("%s: %v", c.list, err)
		}
		cores, err := Pick(m, list, c.threads)
		var got []string
		for _, core := range cores {
			got = append(got, core.CPUs.String())
		}
		if err != nil {
			got = append(got, err.Error())
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s gives %q, want %s", c.list, got, c.want)
		}
	}
}

func TestParseRefusesBadLists(t *testing.T) {
	for _, list := range []string{"", "3-1", "1-", "-1", "a", "0:"} {
		if _, err := Parse(list); err == nil {
			t.Errorf("%q was accepted", list)
		}
	}
}
