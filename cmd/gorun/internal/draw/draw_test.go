package draw

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

func load(t *testing.T, name string) *topology.Machine {
	t.Helper()
	m, err := topology.Load("../../../../mapping/topology/testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func render(t *testing.T, write func(io.Writer, *topology.Machine, []Rank) error, m *topology.Machine, ranks ...Rank) string {
	t.Helper()
	var out bytes.Buffer
	if err := write(&out, m, ranks); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func cpuRange(first, n int) topology.CPUSet {
	set, _ := topology.ParseCPUSet(fmt.Sprint(first, "-", first+n-1))
	return set
}

func TestText(t *testing.T) {
	m := load(t, "small-hwloc2.xml")
	got := render(t, Text, m,
		Rank{Rank: 4, CPUs: cpuRange(0, 1), GPUs: []int{0}, NIC: "mlx5_0"},
		Rank{Rank: 5, CPUs: cpuRange(2, 2), GPUs: []int{2}, NIC: "eth0"},
		Rank{Rank: 6, GPUs: []int{1}, NIC: "ib0"})
	const want = `small  2 packages, 2 NUMA nodes, 4 cores, 7 threads, 3 GPUs, 2 NICs
├─ Package 0
│  └─ NUMA node 0  16 GiB  CPUs 0-1,4-5
│     ├─ 2 cores  L3 8 MiB, L1 2 × 32 KiB
│     └─ Host bridge  0000:00
│        └─ PCIe switch  0000:01:00.0  31.5 GB/s
│           ├─ GPU 0  Example GPU  0000:03:00.0  31.5 GB/s  GPU-0  ← rank 4
│           ├─ GPU 1  Example GPU  0000:04:00.0  31.5 GB/s  GPU-1  ← rank 6
│           └─ NIC mlx5_0  0000:05:00.0  31.5 GB/s  ← ranks 4,6
└─ Package 1
   └─ NUMA node 1  16 GiB  CPUs 2-3,6
      ├─ 2 cores  L3 8 MiB, L1 2 × 32 KiB
      └─ Host bridge  0000:80
         ├─ GPU 2  Example GPU  0000:81:00.0  31.5 GB/s  GPU-2  ← rank 5
         └─ NIC eth0  0000:82:00.0  2 GB/s  ← rank 5

      GPU0  GPU1  GPU2  mlx5_0  eth0  CPUs     NUMA
GPU0  X     NV4   SYS   PIX     SYS   0-1,4-5  0
GPU1  NV4   X     SYS   PIX     SYS   0-1,4-5  0
GPU2  SYS   SYS   X     SYS     PHB   2-3,6    1

  X    the same card
  NV#  # NVLinks
  PIX  at most one PCIe switch
  PHB  a PCIe host bridge
  SYS  between NUMA nodes

Routes between ranks
  Groups  ranks 4,6: NVLink island, 100 GB/s, connector 4
          rank 5: one GPU
  Ring    4 → 6 → 5 → 4 (15.8 GB/s)
  Tree    4 → 5, 6
  Paths   4 → 6 (100 GB/s)
          4 → 5 (15.8 GB/s)

Rank  CPUs  GPUs  NIC
4     0     0     mlx5_0
5     2-3   2     eth0
6     any   1     ib0
`
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

type picture struct {
	Width  float64 `xml:"width,attr"`
	Height float64 `xml:"height,attr"`
	Boxes  []area  `xml:"rect"`
	Texts  []struct {
		Spans []string `xml:"tspan"`
	} `xml:"text"`
}

type area struct {
	X      float64 `xml:"x,attr"`
	Y      float64 `xml:"y,attr"`
	Width  float64 `xml:"width,attr"`
	Height float64 `xml:"height,attr"`
	Fill   string  `xml:"fill,attr"`
}

func parse(t *testing.T, svg string) (p picture, texts []string) {
	t.Helper()
	if err := xml.Unmarshal([]byte(svg), &p); err != nil {
		t.Fatal(err)
	}
	for _, text := range p.Texts {
		texts = append(texts, text.Spans...)
	}
	return p, texts
}

// checkNesting requires that any two boxes be apart, or the later inside the earlier.
func checkNesting(t *testing.T, p picture) {
	t.Helper()
	for i, a := range p.Boxes {
		for _, b := range p.Boxes[i+1:] {
			apart := a.X+a.Width <= b.X || b.X+b.Width <= a.X || a.Y+a.Height <= b.Y || b.Y+b.Height <= a.Y
			inside := a.X < b.X && a.Y < b.Y && b.X+b.Width < a.X+a.Width && b.Y+b.Height < a.Y+a.Height
			if !inside && (!apart || i == 0) {
				t.Fatalf("boxes %+v and %+v overlap", a, b)
			}
		}
	}
}

// cpuMachine has two packages whose cores share L3 caches in eights.
func cpuMachine(cores int) *topology.Machine {
	m := &topology.Machine{CPUs: cpuRange(0, cores)}
	for core := range cores {
		if core%(cores/2) == 0 {
			m.Packages = append(m.Packages, topology.Package{ID: len(m.Packages), CPUs: cpuRange(core, cores/2)})
		}
		if core%8 == 0 {
			m.Caches = append(m.Caches, topology.Cache{Level: 3, Size: 32 << 20, CPUs: cpuRange(core, min(8, cores))})
		}
		m.Cores = append(m.Cores, topology.Core{CPUs: cpuRange(core, 1)})
	}
	m.NUMANodes = []topology.NUMANode{{CPUs: m.CPUs}} // one node round both packages
	return m
}

func TestSVGFitsASlide(t *testing.T) {
	for _, m := range []*topology.Machine{cpuMachine(2), cpuMachine(48), cpuMachine(256), load(t, "server.json"), load(t, "small-nccl.xml")} {
		p, _ := parse(t, render(t, SVG, m, Rank{CPUs: cpuRange(0, 2)}))
		checkNesting(t, p)
		if ratio := p.Width / p.Height; ratio < 1 || ratio > 3 || p.Width > 1920 {
			t.Errorf("%s: the picture is %v by %v", countParts(m), p.Width, p.Height)
		}
		cores := slices.DeleteFunc(p.Boxes, func(a area) bool { return a.Fill != styles[kindCore].fill })
		if bound := min(2, len(m.Cores)); len(cores) != len(m.Cores)-bound {
			t.Errorf("%s: %d cores are drawn without a rank", countParts(m), len(cores))
		}
	}
}

func TestSVGShowsRankOnCoresGPUAndNIC(t *testing.T) {
	rank := Rank{Rank: 9, CPUs: cpuRange(24, 3), GPUs: []int{4}, NIC: "mlx5_2"}
	_, texts := parse(t, render(t, SVG, load(t, "server.json"), rank))
	all := strings.Join(texts, "|")
	for _, want := range []string{"|24|r9|25|r9|26|r9|27|28|", "|GPU 4|80 GiB|A100 PCIe|0000:93:00.0|rank 9|", "|NIC mlx5_2|0000:95:00.0|rank 9|"} {
		if !strings.Contains(all, want) {
			t.Errorf("no %s in %s", want, all)
		}
	}
}

func TestNamesStayText(t *testing.T) {
	const name, shown = "<script>&\"]]>\x1b\n", `<script>&"]]>??`
	m := load(t, "server.json")
	m.Name, m.DriverFault, m.Packages[0].Model, m.NICs[0].Names = name, name, name, []string{name}
	m.GPUs[0].Name, m.GPUs[0].UUID, m.GPUs[0].PCI, m.GPUs[1].Fault = name, name, name, name
	svg := render(t, SVG, m)
	if _, texts := parse(t, svg); strings.Contains(svg, "<script") || strings.Count(strings.Join(texts, "|"), shown) != 7 {
		t.Errorf("the names are not all there as text: %q", texts)
	}
	if text := render(t, Text, m, Rank{NIC: name}); strings.Contains(text, "\x1b") || !strings.Contains(text, shown) {
		t.Errorf("the text has a control character, or lacks the name: %q", text)
	}
}

func FuzzDraw(f *testing.F) {
	f.Add(`{"version":1}`)
	f.Add(`{"version":1,"cpus":"0-1","gpus":[{"numa":[3],"parent":"x"},{"fault":"f"},{}],"layout":{"cores":[{"cpus":"0"}],"caches":[{"level":2,"cpus":"1"}]}}`)
	f.Fuzz(func(t *testing.T, text string) {
		m := new(topology.Machine)
		if m.UnmarshalJSON([]byte(text)) != nil {
			return
		}
		render(t, Text, m)
		p, _ := parse(t, render(t, SVG, m))
		checkNesting(t, p)
	})
}
