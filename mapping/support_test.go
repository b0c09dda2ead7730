package mapping_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/text"
	. "github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

const (
	cudaVisible = "CUDA_VISIBLE_DEVICES"
	rocrVisible = "ROCR_VISIBLE_DEVICES"
	hipVisible  = "HIP_VISIBLE_DEVICES"

	deviceOrder, pciOrder = "CUDA_DEVICE_ORDER", "PCI_BUS_ID"
	mpsDirectory          = "CUDA_MPS_PIPE_DIRECTORY"
)

func cpus(list string) topology.CPUSet {
	set, err := topology.ParseCPUSet(list)
	if err != nil {
		panic(err)
	}
	return set
}

// twoSockets has 16 cores whose threads are n and n+16, in 2 sockets of 2 NUMA nodes. The first half of
// its GPUs are near socket 0, the others near socket 1, and each socket has two NICs.
func twoSockets(gpus int) *topology.Machine {
	m := &topology.Machine{CPUs: cpus("0-31")}
	for core := range 16 {
		m.Cores = append(m.Cores, topology.Core{CPUs: topology.NewCPUSet(core, core+16)})
	}
	span := func(first, n int) topology.CPUSet {
		return cpus(fmt.Sprintf("%d-%d,%d-%d", first, first+n-1, first+16, first+n+15))
	}
	for id := range 4 {
		m.NUMANodes = append(m.NUMANodes, topology.NUMANode{ID: id, CPUs: span(4*id, 4)})
	}
	device := func(socket, bus int) topology.Device {
		return topology.Device{PCI: fmt.Sprintf("0000:%02x:00.0", bus), NUMA: []int{2 * socket, 2*socket + 1}, CPUs: span(8*socket, 8)}
	}
	for id := range 2 {
		m.Packages = append(m.Packages, topology.Package{ID: id, CPUs: span(8*id, 8)})
	}
	for i := range 4 {
		m.NICs = append(m.NICs, topology.NIC{Device: device(i/2, 0x80+i), Names: []string{fmt.Sprintf("mlx5_%d", i)}, RDMA: true})
	}
	for i := range gpus {
		m.GPUs = append(m.GPUs, topology.GPU{Index: i, Ordinal: i, Device: device(2*i/gpus, i+1), Vendor: topology.NVIDIA})
	}
	return m
}

// live is a host whose GPUs have the UUIDs GPU-name-0-x, GPU-name-1-x and so on.
func live(name string, gpus int) Node {
	m := twoSockets(gpus)
	for i := range m.GPUs {
		m.GPUs[i].UUID = fmt.Sprintf("GPU-%s-%d-x", name, i)
	}
	return Node{ID: name, Machine: m}
}

func everywhere(gpus int) func(string) Node {
	return func(name string) Node { return live(name, gpus) }
}

func cluster(gpus map[string]int) func(string) Node {
	return func(name string) Node { return live(name, gpus[name]) }
}

func only(node Node) func(string) Node { return func(string) Node { return node } }

func offline(string) Node { return Node{Trusted: true} }

func placeOn(r Request, node func(name string) Node) (*Plan, error) {
	contacts, err := r.Contacts()
	if err != nil {
		return nil, err
	}
	nodes := make([]Node, len(contacts))
	for i, h := range contacts {
		nodes[i] = node(h.Name)
	}
	return Place(r, nodes)
}

// A scenario is a request, with the hosts it meets and what comes of it.
type scenario struct {
	name     string
	hosts    string // a hostfile, with ; for a line end
	toml     string
	ranks    int
	programs []Program
	policy   Policy
	nodes    func(string) Node

	exclude    string
	contactAll bool
	minRanks   int
	previous   *Plan

	want  string   // each rank as shown, joined by spaces
	notes []string // parts of the notes
	fails []string // parts of the error
}

func (s scenario) request() (Request, error) {
	r := Request{Programs: s.programs, Policy: s.policy, ThisHost: "here", ContactAll: s.contactAll, MinRanks: s.minRanks, Previous: s.previous}
	if s.programs == nil {
		r.Programs = []Program{{Ranks: s.ranks}}
	}
	var err error
	r.Exclude, err = ParseExclusions(s.exclude)
	if err != nil {
		return r, err
	}
	if s.hosts != "" {
		if r.Hosts, err = hostfile.Parse(strings.NewReader(strings.ReplaceAll(s.hosts, ";", "\n")), "hosts"); err != nil {
			return r, err
		}
	}
	if s.toml != "" {
		r.File, err = ParseFile(strings.NewReader(s.toml), "map.toml")
		if err != nil {
			return r, err
		}
	}
	return r, nil
}

func (s scenario) place() (*Plan, error) {
	r, err := s.request()
	if err != nil {
		return nil, err
	}
	return placeOn(r, s.nodes)
}

func (s scenario) mustPlace(t *testing.T) *Plan {
	t.Helper()
	plan, err := s.place()
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func runScenarios(t *testing.T, show func(p *Plan, rank int) string, scenarios []scenario) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			if s.fails != nil {
				_, err := s.place()
				wantParts(t, fmt.Sprint(err), s.fails)
				return
			}
			plan := s.mustPlace(t)
			if got := showAll(plan, show); got != s.want {
				t.Errorf("got  %s\nwant %s", got, s.want)
			}
			wantParts(t, strings.Join(plan.Notes, "\n"), s.notes)
		})
	}
}

func wantParts(t *testing.T, text string, parts []string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in: %s", part, text)
		}
	}
}

func showAll(p *Plan, show func(*Plan, int) string) string {
	shown := make([]string, len(p.Ranks))
	for rank := range shown {
		shown[rank] = show(p, rank)
	}
	return strings.Join(shown, " ")
}

// hostAndGPUs shows a rank as "a" or "a/0,1".
func hostAndGPUs(p *Plan, rank int) string {
	return strings.TrimSuffix(variables("GORUN_HOST", "GORUN_GPUS")(p, rank), "/")
}

// variables shows the values of some of a rank's variables, with / between them.
func variables(names ...string) func(*Plan, int) string {
	return func(p *Plan, rank int) string {
		values := make([]string, len(names))
		for i, name := range names {
			values[i] = "unset"
			for _, entry := range p.Environ(rank) {
				if value, ok := strings.CutPrefix(entry, name+"="); ok {
					values[i] = value
				}
			}
		}
		return strings.Join(values, "/")
	}
}

func hostList(text string) []hostfile.Host {
	hosts, err := hostfile.ParseList(text)
	if err != nil {
		panic(err)
	}
	return hosts
}

func foldNames(names []string) string {
	var folded text.HostList
	for _, name := range names {
		folded.Add(name)
	}
	return folded.String()
}
