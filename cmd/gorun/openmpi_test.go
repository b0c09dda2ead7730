package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

var combinations = flag.Int("combinations", 200, "how many command lines to map with both gorun and Open MPI")

// A comparison is a command line, and which of the differences in docs/migrating.md apply to it.
type comparison struct {
	flags      string
	extraFlags string // what that page says to add for mpirun's result
	otherUnit  bool   // a rank may get another unit of the same size
}

func pick(r *rand.Rand, choices ...string) string { return choices[r.IntN(len(choices))] }

// drawComparison also writes the files that the line names.
func drawComparison(t *testing.T, r *rand.Rand) (c comparison) {
	domains := []string{"socket", "numa", "l3cache", "l2cache"}
	domain, threads := pick(r, domains...), pick(r, "", "", " --use-hwthread-cpus")
	hosts, total := "", 0
	for _, name := range []string{"a", "b", "c"}[:1+r.IntN(3)] {
		slots := 2 + r.IntN(5)
		hosts, total = hosts+fmt.Sprintf("%s slots=%d\n", name, slots), total+slots
	}
	ranks := 1 + r.IntN(total)
	size, rankBy := fmt.Sprintf(" -n %d", ranks), pick(r, "", "slot", "node", "fill", "span")
	switch r.IntN(10) {
	case 0:
		c.flags, c.extraFlags = threads, "--bind-to core"
		if threads != "" {
			c.extraFlags = "--bind-to hwthread"
		}
	case 1:
		c.flags = threads + " --map-by " + pick(r, "slot", "node", "core") + pick(r, ":PE=2", " --bind-to core", " --bind-to none")
	case 2:
		c.flags = " --map-by hwthread" + pick(r, "", " --bind-to hwthread")
	case 3, 4:
		c.flags = threads + " --map-by " + domain + pick(r, "", " --bind-to core", " --bind-to "+domain, " --bind-to none")
		if threads != "" && r.IntN(2) == 0 {
			c.flags = threads + " --map-by " + domain + " --bind-to hwthread"
		}
		if rankBy == "" {
			c.extraFlags = "--rank-by fill"
		}
	case 5:
		hosts = regexp.MustCompile(` slots=\d+`).ReplaceAllString(hosts, "")
		c.flags, size = fmt.Sprintf("%s --map-by ppr:%d:%s%s", threads, 1+r.IntN(2), domain, pick(r, "", " --bind-to core", ":PE=1")), ""
	case 6:
		c.flags, c.extraFlags = " --bind-to "+domain, "--map-by "+domain
		if rankBy == "" {
			c.extraFlags += " --rank-by fill"
		}
	case 7:
		c.flags, c.otherUnit, rankBy = " --map-by "+pick(r, "slot", "socket")+" --bind-to "+domain, true, pick(r, "slot", "node")
	case 8:
		c.flags = pick(r, " --cpu-set 0,1,2,3,4,5", " --cpu-set 1,2,4,5,6,7", " --map-by pe-list=1,2,3,5,6,9:ordered") // no ranges
	case 9:
		lines := ""
		for rank := range min(ranks, 2) {
			lines += fmt.Sprintf("rank %d=%s slot=%s\n", rank, pick(r, "a", "+n0"), pick(r, fmt.Sprint(rank+2), fmt.Sprintf("%d:0-1", rank), fmt.Sprintf("%d:*", rank)))
		}
		writeFile(t, ".", "ranks", lines)
		c.flags, size, rankBy = " --map-by rankfile:file=ranks", "", ""
	}
	c.otherUnit = c.otherUnit || strings.Contains(c.flags, "hwthread-cpus") && strings.Contains(c.flags, "--bind-to core")
	if rankBy != "" {
		c.flags += " --rank-by " + rankBy
	}
	writeFile(t, ".", "hosts", hosts)
	c.flags = "--hostfile hosts" + c.flags
	if size != "" && ranks > 1 && rankBy == "" && c.extraFlags == "" && r.IntN(2) == 0 {
		writeFile(t, ".", "apps", fmt.Sprintf("-n 1 true\n-n %d true\n", ranks-1))
		c.flags += " --app apps"
	} else {
		c.flags += size + " true"
	}
	return c
}

type placement struct {
	host string
	cpus topology.CPUSet
}

var (
	mapLine   = regexp.MustCompile(`Data for node: (\w+)|Process rank: (\d+) Bound: (.*)`)
	boundList = regexp.MustCompile(`\[(core|hwt):L?([\d,-]+)\]`)
)

// mapWithOpenMPI returns nil if mpirun refuses the line.
func mapWithOpenMPI(t *testing.T, m *topology.Machine, path, flags string) map[int]placement {
	cmd := exec.Command(testenv.Tool(t, "openmpi5", "bin/mpirun"), strings.Fields("--allow-run-as-root --do-not-launch --display map "+
		"--prtemca plm_ssh_agent false --prtemca prte_do_not_resolve 1 --prtemca hwloc_use_topo_file "+path+" "+flags)...)
	out, _ := cmd.CombinedOutput()
	var placements map[int]placement
	host := ""
	for _, line := range mapLine.FindAllStringSubmatch(string(out), -1) {
		if line[1] != "" {
			host = line[1]
			continue
		}
		s := placement{host: host}
		for _, list := range boundList.FindAllStringSubmatch(line[3], -1) {
			ids, err := topology.ParseCPUSet(list[2])
			if err != nil {
				t.Fatal(err)
			}
			for _, id := range ids.IDs() {
				if list[1] == "core" {
					s.cpus = s.cpus.Union(m.Cores[id].CPUs)
				} else {
					s.cpus = s.cpus.Union(topology.NewCPUSet(id))
				}
			}
		}
		if placements == nil {
			placements = map[int]placement{}
		}
		rank, _ := strconv.Atoi(line[2])
		placements[rank] = s
	}
	return placements
}

func TestHeavyPlacementAgreesWithOpenMPI(t *testing.T) {
	testenv.Heavy(t)
	t.Chdir(t.TempDir())
	var paths []string
	for i, shape := range []string{
		"pack:2 numa:2 l3:1 l2:2 core:2 pu:2(indexes=2*16:1*2)", "pack:2 numa:1 l3:3 l2:2 core:2 pu:2", "pack:4 numa:1 l3:2 l2:1 core:2 pu:1",
	} {
		paths = append(paths, fmt.Sprintf("machine%d.xml", i))
		if out, err := exec.Command(testenv.Tool(t, "openmpi5", "bin", "lstopo-no-graphics"), "-i", shape, paths[i]).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	r, counts := rand.New(rand.NewPCG(1, 2)), map[string]int{}
	for compared := 0; compared < *combinations; {
		c, path := drawComparison(t, r), pick(r, paths...)
		inv, err := newCLI().Parse(strings.Fields("--no-gpu --topology " + path + " " + c.extraFlags + " " + c.flags))
		if err != nil {
			t.Fatalf("%s: %v", c.flags, err)
		}
		theirs := mapWithOpenMPI(t, inv.Job.Topology, path, c.flags)
		if theirs == nil {
			counts["refused by mpirun"]++
			if counts["refused by mpirun"] > *combinations {
				t.Fatalf("mpirun refuses most lines, such as %s", c.flags)
			}
			continue
		}
		compared++
		counts[fmt.Sprintf("extraFlags=%t otherUnit=%t", c.extraFlags != "", c.otherUnit)]++
		plan, err := mapping.PlaceOffline(inv.Job.Placement, inv.Job.Topology)
		if err != nil {
			t.Errorf("%s on %s: %v", c.flags, path, err)
			continue
		}
		var got, want []string
		for rank, placed := range plan.Ranks {
			got = append(got, c.show(placement{plan.Hosts[placed.Host].Name, placed.CPUs}))
			want = append(want, c.show(theirs[rank]))
		}
		if !slices.Equal(got, want) || len(theirs) != len(plan.Ranks) {
			hosts, _ := os.ReadFile("hosts")
			t.Errorf("%s on %s %q:\ngorun  %v\nmpirun %v", c.flags, path, hosts, got, want)
		}
	}
	t.Log(counts)
}

func (c comparison) show(s placement) string {
	if c.otherUnit {
		return fmt.Sprintf("%s/%d CPUs", s.host, s.cpus.Len())
	}
	return s.host + "/" + s.cpus.String()
}
