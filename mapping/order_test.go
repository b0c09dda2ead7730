package mapping_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// withCaches has an L3 cache for every two cores.
func withCaches(gpus int) func(string) Node {
	return func(name string) Node {
		node := live(name, gpus)
		for first := 0; first < 16; first += 2 {
			node.Machine.Caches = append(node.Machine.Caches, topology.Cache{Level: 3, CPUs: topology.NewCPUSet(first, first+1, first+16, first+17)})
		}
		return node
	}
}

func hostAndCPUs(p *Plan, rank int) string {
	return p.Hosts[p.Ranks[rank].Host].Name + "/" + p.Ranks[rank].CPUs.String()
}

func TestThreadsCachesAndCoreLists(t *testing.T) {
	plain := withCaches(0)
	runScenarios(t, hostAndCPUs, []scenario{
		{name: "threads are slots", hosts: "a", nodes: plain, policy: Policy{MapBy: MapByHWThread, CoreList: "2-5"}, want: "a/1 a/17 a/2 a/18"},
		{name: "PE counts threads", hosts: "a:2", nodes: plain, policy: Policy{HWThreads: true, CPUsPerRank: 3}, want: "a/0-1,16 a/2,17-18"},
		{name: "a thread by the GPU", hosts: "a", nodes: withCaches(2), policy: Policy{BindTo: BindHWThread}, want: "a/0 a/8"},
		{name: "one cache by the GPU", hosts: "a:3", nodes: withCaches(4), policy: Policy{BindTo: BindL3Cache}, want: "a/0-1,16-17 a/4-5,20-21 a/8-9,24-25"},
		{name: "a rank for each cache", hosts: "a", ranks: 2, nodes: plain, policy: Policy{MapBy: MapByL3Cache, PerUnit: 1, BindTo: BindCore}, want: "a/0,16 a/2,18"},
		{name: "one NUMA node of the socket", hosts: "a:2", nodes: plain, policy: Policy{MapBy: MapBySocket, BindTo: BindNUMA}, want: "a/0-3,16-19 a/8-11,24-27"},
		{name: "no such cache", hosts: "a", nodes: plain, policy: Policy{BindTo: BindL2Cache}, fails: []string{"a shows no l2cache"}},
		{name: "a list confines", hosts: "a", nodes: plain, policy: Policy{CoreList: "3,9"}, want: "a/3,9,19,25 a/3,9,19,25"},
		{name: "in its order", hosts: "a", nodes: plain, policy: Policy{CoreList: "9,3", BindTo: BindCore}, want: "a/9,25 a/3,19"},
		{name: "and still by the GPU", hosts: "a", nodes: withCaches(2), policy: Policy{CoreList: "9,3-4"}, want: "a/3-4,19-20 a/9,25"},
		{name: "beyond the machine", hosts: "a", nodes: plain, policy: Policy{CoreList: "8-16"}, fails: []string{"a has no core 16, as it allows 16"}},
		{name: "no list", hosts: "a", nodes: plain, policy: Policy{CoreList: "3-"}, fails: []string{"want cores such as"}},
	})
}

func TestRankBy(t *testing.T) {
	by := func(mapBy MapBy, perUnit int, rankBy RankBy) Policy {
		return Policy{MapBy: mapBy, PerUnit: perUnit, RankBy: rankBy, BindTo: BindHWThread, CoreList: "0,2,16,18"}
	}
	plain := withCaches(0)
	runScenarios(t, hostAndCPUs, []scenario{
		{name: "node", hosts: "a:3;b:1", nodes: plain, policy: by(MapBySlot, 0, RankByNode), want: "a/0 b/0 a/1 a/8"},
		{name: "slot", hosts: "a:2;b:2", nodes: plain, policy: by(MapByNode, 0, RankBySlot), want: "a/0 a/1 b/0 b/1"},
		{name: "fill", hosts: "a:3", nodes: plain, policy: by(MapBySocket, 0, RankByFill), want: "a/0 a/1 a/8"},
		{name: "span", hosts: "a:4;b:3", nodes: plain, policy: by(MapBySocket, 0, RankBySpan), want: "a/0 a/8 b/0 b/8 a/1 a/9 b/1"},
		{name: "the unit", hosts: "a:4", nodes: plain, policy: by(MapBySocket, 2, "socket"), want: "a/0 a/8 a/1 a/9"},
		{name: "another unit", hosts: "a:4", nodes: plain, policy: by(MapBySocket, 0, "numa"), fails: []string{"needs --map-by numa"}},
		{name: "pins", hosts: "a:4", toml: "[[rank]]\nrank = 1\nhost = 'a'", nodes: plain, policy: by("", 0, RankByNode), fails: []string{"--rank-by would change"}},
	})
}

func TestRanksFollowHydrasLines(t *testing.T) {
	runScenarios(t, hostAndGPUs, []scenario{
		{name: "all", hosts: "a:2;b:2;a:1", nodes: offline, want: "a a b b a"},
		{name: "some", hosts: "a:2;b:2;a:1", ranks: 3, nodes: offline, want: "a a b"},
		{name: "later hosts", hosts: "a:1;b:1;a:1;c:2;b:1;a:1;d:1", nodes: offline, want: "a b a c c b a d"},
		{name: "programs", hosts: "a:2;b:2;a:1", programs: []Program{{Ranks: 1}, {Ranks: 4}}, nodes: offline, want: "a a b b a"},
		{name: "amended", hosts: "a:1;b:1;a:1", toml: "[[host]]\nname = 'a'\ngpus = 2", nodes: offline, policy: Policy{NoGPU: true}, want: "a b a"},
		{name: "ports", hosts: "a:2222;a:2223", nodes: offline, fails: []string{"give a port as port=N"}},
	})
}

func TestRankfiles(t *testing.T) {
	const four = "rank 0=b slot=1:0-2\r\n# two\r\nRANK 1 = +n0  slot = 0:*\r\nrank 2=a slot=3,5\r\nrank 3=a slot=0:1;1:2 # both\r\n"
	for _, c := range []struct {
		text  string
		ranks int
		want  string
	}{
		{four, 0, "b/8-10,24-26 a/0-7,16-23 a/3,5,19,21 a/1,10,17,26"},
		{four, 1, "b/8-10,24-26"},
		{"rank 0=a slot=2:0", 0, "ranks:1: rank 0: a has no socket 2"},
		{"rank 0=a slot=1:8", 0, "has no core 8 in socket 1"},
		{"rank 0=+n2 slot=0", 0, "only 2 hosts"},
		{"rank 0=a\n\n0 a 1", 0, `ranks:3: "0 a 1": want rank N=HOST`},
		{"rank 0=a\nrank 0=b", 0, "pinned twice"},
		{"# none", 0, "no ranks are listed"},
	} {
		file, err := ParseRankfile(strings.NewReader(c.text), "ranks")
		var plan *Plan
		if err == nil {
			plan, err = placeOn(Request{Hosts: hostList("a:4,b:4"), File: file, Programs: []Program{{Ranks: c.ranks}}}, withCaches(0))
		}
		if err == nil && showAll(plan, hostAndCPUs) != c.want || err != nil && !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%q gives %+v, %v; want %s", c.text, plan, err, c.want)
		}
	}
}
