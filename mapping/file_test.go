package mapping_test

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/gorun-hpc/gorun/hostfile"
	. "github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/internal/mapfile"
	"github.com/gorun-hpc/gorun/mapping/planfmt"
)

const sample = `
[[host]]
name = "node[1-2]"
slots = 3
gpu_order = [3, 1, 0]

[[rank]]
rank = 0
host = "node2"
gpus = [2]
cpus = "0-7"
`

func TestMappingFile(t *testing.T) {
	gpus := everywhere(4)
	const placed = "node2/2 node1/3 node1/1 node1/0 node2/3 node2/1"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	pins := func(a, b string) string {
		return fmt.Sprintf("[[rank]]\nrank=0\nhost='a'\ngpus=%s\n[[rank]]\nrank=1\nhost='a'\ngpus=%s", a, b)
	}
	runScenarios(t, hostAndGPUs, []scenario{
		{name: "alone", toml: sample, nodes: gpus, want: placed},
		{name: "from Windows", toml: "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"), nodes: gpus, want: placed},
		{name: "in UTF-16", toml: utf16, nodes: gpus, want: placed},
		{name: "amends a hostfile", hosts: "node2:8;other:1", toml: sample, nodes: gpus, want: "node2/2 node2/3 node2/1 other/0"},
		{name: "amends nothing", hosts: "a", toml: "[[host]]\nname='b'", nodes: gpus, fails: []string{"map.toml", `"b"`}},
		{name: "flags override it", toml: "size=4\nmap_by='node'\n[[host]]\nname='n[1-2]'", ranks: 2, policy: Policy{MapBy: MapBySlot}, nodes: gpus, want: "n1/0 n1/1"},
		{name: "settings", toml: "size=3\nmap_by='node'\ngpus_per_rank=2\n[[host]]\nname='n[1-2]'", nodes: gpus, want: "n1/0,1 n2/0,1 n1/2,3"},
		{name: "no-gpu overrides pins", toml: sample, ranks: 2, policy: Policy{NoGPU: true}, nodes: gpus, want: "node2 node1"},
		{name: "entries combine", toml: "[[host]]\nname='n[1-2]'\nslots=1\n[[host]]\nname='n2'\ngpu_order=['GPU-n2-3']", nodes: gpus, want: "n1/0 n2/3"},
		{name: "but do not clash", toml: "[[host]]\nname='n[1-2]'\nslots=1\n[[host]]\nname='n2'\nslots=2", nodes: gpus, fails: []string{"number 1", "number 2", "n2"}},
		{name: "pins alone name the hosts", toml: pins("[3]", "[]"), nodes: gpus, want: "a/3 a"},
		{name: "others flow round a late pin", hosts: "a:2;b:1", toml: "[[rank]]\nrank=2\nhost='a'\ngpus=[0]", nodes: gpus, want: "a/1 b/0 a/0"},
		{name: "one entry pins a series", hosts: "n[1-3]:2", toml: "[[rank]]\nrank=0\ncount=2\nstep=3\nhost='n[2-3]'\ngpus=[3]", nodes: gpus, want: "n2/3 n1/0 n1/1 n3/3 n2/0 n3/0"},
		{name: "one GPU by index and UUID", toml: pins("[1]", "['GPU-a-1-x']"), nodes: gpus, fails: []string{"rank 0", "rank 1", "GPU 1", "GPU-a-1-x", "--gpu-share"}},
		{name: "is allowed when shared", toml: "gpu_share=true\n" + pins("[1]", "['GPU-a-1-x']"), nodes: gpus, want: "a/1 a/1"},
		{name: "but not in an order", toml: "[[host]]\nname='a'\ngpu_order=[1,'GPU-a-1-x']", nodes: gpus, fails: []string{"1 and GPU-a-1-x are the same"}},
		{name: "a GPU that is not there", toml: pins("[0]", "[4]"), nodes: gpus, fails: []string{"rank 1", "no GPU 4", "0-3"}},
		{name: "an ambiguous UUID", toml: pins("[0]", "['GPU-a']"), nodes: gpus, fails: []string{"several"}},
		{name: "GPUs offline", toml: sample, nodes: offline, fails: []string{"gpus=N"}},
		{name: "a pin beyond -n", toml: pins("[0]", "[1]"), ranks: 1, nodes: gpus, fails: []string{"rank 1", "beyond"}},
		{name: "a pin beyond the slots", hosts: "a:2", toml: "[[rank]]\nrank=2\nhost='a'", nodes: gpus, fails: []string{"rank 2", "beyond"}},
		{name: "more pins than slots", hosts: "a:1", toml: pins("[0]", "[1]"), nodes: gpus, fails: []string{"pins 2 ranks on a", "1 slot"}},
		{name: "a pin to a stranger", hosts: "b", toml: pins("[0]", "[1]"), nodes: gpus, fails: []string{`"a" is not one`}},
		{name: "a pin needs its port", hosts: "a port=1;a port=2", toml: pins("[0]", "[1]"), nodes: gpus, fails: []string{"port"}},
	})
}

func TestBadMappingFiles(t *testing.T) {
	for text, want := range map[string]string{
		"":                           "has no",
		"sise = 4":                   `line 1: unknown key "sise"`,
		"[[hosts]]\nname='a'":        `unknown key "hosts"`,
		"[[host]]\nname='a'\nslot=2": `line 3: unknown key "slot" in a [[host]]`,
		"[[host]] # a=[\nname='a=b'\ngpu_order=[\n1,\n]\n\n[[host]]\nx.y=1\nx.z=2": `line 8: unknown key "x"`,
		"host=[{name='a'},\n{name='b',x=1}]":                                       `line 2: unknown key "x"`,
		"[[host]]\nslots='x'\n[[host]]\nslots=1":                                   "line 2: host.slots",
		"[[rank]]\ncpus='1'\n[[rank]]\ncpus='7-0'\n[[rank]]\ncpus='2'":             "line 4: rank.cpus",
		"[[rank]]\nrank=0\ncount=3\nhost='n[1-2]'":                                 "count = 2",
		"[[rank]]\nrank=0\ncount=2\n[[rank]]\nrank=1":                              "rank 1 is pinned twice",
		"[[rank]]\nrank=0\ncount=2\nstep=1000000":                                  "limit",
		"[[rank]]\nrank=0\nstep=2":                                                 "needs count",
		"[[rank]]\nrank=0\ngpu=[1]":                                                `"gpu" in a [[rank]]`,
		"version = 2\nnew_key = 1":                                                 "version = 2",
		"version = '1'":                                                            "line 1",
		"[[rank]]\nrank=0\nhost=''":                                                "name is missing",
		"[host]\nname='a'":                                                         "line 1: start each host with [[host]]",
		"[[rank]]\nrank=0\ngpus=2":                                                 "line 3: rank.gpus: want a list",
		"size = 0":                                                                 "size = 0",
		"map_by = 'rack'":                                                          "map_by",
		"gpu_visibility = 'all'":                                                   "own or node",
		"[[host]]\nslots=2":                                                        "name is missing",
		"[[host]]\nname='-oProxyCommand'":                                          "cannot start",
		"[[host]]\nname='a'\nslots=-1":                                             "slots = -1",
		"[[host]]\nname='a'\nslots='x'":                                            "line 3",
		"[[host]]\nname='n[1-99999999]'":                                           "limit",
		"[[rank]]\nhost='a'":                                                       "want rank = N",
		"[[rank]]\nrank=0\n[[rank]]\nrank=0":                                       "pinned twice",
		"[[rank]]\nrank=0\nhost='n[1-2]'":                                          "not a range",
		"[[rank]]\nrank=0\ncpus='7-0'":                                             "line 3",
		"[[rank]]\nrank=0\ngpus=[-1]":                                              "index",
		"[[rank]]\nrank=0\ngpus=[1.5]":                                             "index",
		"a = " + strings.Repeat("[\n", 1<<20):                                      "nested",
		strings.Repeat("a.", 1<<20) + "b = 1":                                      "nested",
		strings.Repeat("# comment\n", 1<<21+1):                                     "16 MiB",
	} {
		_, err := ParseFile(strings.NewReader(text), "map.toml")
		wantParts(t, fmt.Sprint(err), []string{"map.toml: ", want})
	}
}

func TestLargePlansAreWrittenSmall(t *testing.T) {
	described := only(Node{Machine: twoSockets(8), Described: true, Trusted: true})
	for _, s := range []scenario{
		{name: "by slot", hosts: "n[1-1000].lab;big[001-600]:4"},
		{name: "by node", hosts: "n[1-1000].lab;big[001-600]:4", policy: Policy{MapBy: MapByNode}},
		{name: "crowded", hosts: "a:6000;b:6000", policy: Policy{NoGPU: true}},
		{name: "shared", hosts: "a:6000;b:6000", policy: Policy{GPUShare: true}},
	} {
		s.nodes = described
		var text strings.Builder
		plan := s.mustPlace(t)
		if err := planfmt.WriteTOML(&text, plan); err != nil || text.Len() > 4096 {
			t.Fatalf("%s: %d bytes, %v", s.name, text.Len(), err)
		}
		again := scenario{toml: text.String(), nodes: described}.mustPlace(t)
		if showAll(again, everything) != showAll(plan, everything) {
			t.Errorf("%s: another plan comes from\n%s", s.name, &text)
		}
	}
}

func TestAPlanThatCannotBeReadIsNotWritten(t *testing.T) {
	hosts, name := make([]hostfile.Host, 35_000), strings.Repeat("n", 240)
	for i := range hosts {
		hosts[i] = hostfile.Host{Name: name + strconv.Itoa(2*i), Slots: 1}
	}
	plan, err := PlaceOffline(Request{Hosts: hosts}, nil)
	if err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	if err := planfmt.WriteTOML(&text, plan); !errors.Is(err, mapfile.ErrTooLarge) || text.Len() > 0 {
		t.Errorf("wrote %d bytes, with %v", text.Len(), err)
	}
}

func FuzzMappingFile(f *testing.F) {
	f.Add(sample)
	f.Add("size=2\nbind_to='core'\n[[rank]]\nrank=1\nnic='eth0'\ngpus=['GPU-here-1']")
	node := only(live("here", 4))
	f.Fuzz(func(t *testing.T, text string) {
		if plan, err := (scenario{toml: text, nodes: node}).place(); err == nil {
			checkNumbering(t, plan)
		}
	})
}
