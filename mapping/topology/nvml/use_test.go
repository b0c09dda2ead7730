package nvml

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

const mib, gib = 1 << 20, 1 << 30

// tree makes a root directory from names and contents in turn.
func tree(t *testing.T, files ...string) string {
	t.Helper()
	root := t.TempDir() + "/"
	for ; len(files) > 0; files = files[2:] {
		if err := os.MkdirAll(filepath.Dir(root+files[0]), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(root+files[0], []byte(files[1]+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func TestWhatMakesACardBusy(t *testing.T) {
	const xorg, python, recorder, mps, unseen = 1, 2, 3, 4, 5
	root := tree(t, "proc/1/comm", "Xorg", "proc/2/comm", "python", "proc/3/comm", "gnome-remote-de", "proc/4/comm", "nvidia-cuda-mps")
	for name, c := range map[string]struct {
		reading
		busy bool
	}{
		"idle":                          {reading{used: 4 * mib}, false},
		"the reserve of an old driver":  {reading{used: 900 * mib, reserved: 800 * mib}, false},
		"a load that outlasts its job":  {reading{used: 4 * mib, percent: 100}, false},
		"a large desktop":               {reading{used: 3 * gib, percent: 30, clients: []client{{xorg, 2900 * mib, false}}}, false},
		"a desktop that is recorded":    {reading{used: 300 * mib, clients: []client{{recorder, 290 * mib, true}}}, false},
		"a browser":                     {reading{used: gib, clients: []client{{unseen, gib, false}}}, false},
		"a desktop outside a container": {reading{used: gib, percent: 30, screen: true}, false},
		"an MPS server with no client":  {reading{used: 30 * mib, clients: []client{{mps, 30 * mib, true}}}, false},
		"a GH200 after a job":           {reading{used: 40 * gib, numaMemory: true}, false},
		"a job that has only begun":     {reading{clients: []client{{python, 0, true}}}, true},
		"a job that also draws":         {reading{used: gib, clients: []client{{python, gib, false}, {python, gib, true}}}, true},
		"a renderer":                    {reading{used: 9 * gib, clients: []client{{unseen, 9 * gib, false}}}, true},
		"a job outside a container":     {reading{used: 70 * gib}, true},
		"a small one that is working":   {reading{used: 300 * mib, percent: 90}, true},
		"an unseen one on a desktop":    {reading{used: 9 * gib, screen: true, clients: []client{{xorg, gib, false}}}, true},
	} {
		if use := c.use(root); use.Busy != c.busy {
			t.Errorf("%s: %+v, want busy to be %v", name, use, c.busy)
		}
	}
}

func TestWhatIsOnlyAnIdleContext(t *testing.T) {
	const xorg, python = 1, 2
	root := tree(t, "proc/1/comm", "Xorg", "proc/2/comm", "python")
	context := client{python, 400 * mib, true}
	for name, c := range map[string]struct {
		reading
		light bool
	}{
		"a notebook that is left open":   {reading{used: 400 * mib, clients: []client{context}}, true},
		"a small job that works":         {reading{used: 400 * mib, percent: 30, clients: []client{context}}, false},
		"the same beside a server's X":   {reading{used: 404 * mib, percent: 30, clients: []client{context, {xorg, 4 * mib, false}}}, false},
		"a browser on a busy desktop":    {reading{used: 3 * gib, percent: 30, clients: []client{context, {xorg, 2 * gib, false}}}, true},
		"a small job on a desktop":       {reading{used: gib, percent: 95, screen: true, clients: []client{context}}, false},
		"a large desktop that is unseen": {reading{used: 3 * gib, percent: 20, screen: true}, true},
		"a model that is loaded":         {reading{used: 20 * gib, clients: []client{{python, 20 * gib, true}}}, false},
		"the same, of unknown size":      {reading{used: 20 * gib, clients: []client{{python, 0, true}}}, false},
		"old pages on a GH200":           {reading{used: 40 * gib, numaMemory: true, clients: []client{context}}, true},
		"only a load on a GH200":         {reading{used: 40 * gib, percent: 100, numaMemory: true}, true},
	} {
		if use := c.use(root); !use.Busy || use.Light != c.light {
			t.Errorf("%s: %+v, want it busy, and light to be %v", name, use, c.light)
		}
	}
}

func TestMPSIsFoundBeforeItsFirstClient(t *testing.T) {
	t.Setenv("CUDA_MPS_PIPE_DIRECTORY", "")
	m := &topology.Machine{GPUs: []topology.GPU{{ComputeMode: topology.ComputeExclusive}}}
	if usesBelow(tree(t), m)[0].MPS || !usesBelow(tree(t, "tmp/nvidia-mps/control", ""), m)[0].MPS {
		t.Error("MPS is to be reported only where its control socket exists")
	}
}

func TestProcessNameCannotDriveATerminal(t *testing.T) {
	use := reading{clients: []client{{7, gib, true}}}.use(tree(t, "proc/7/comm", "a\x1b[2J\nb"))
	if !strings.Contains(use.String(), "by a?[2J?b (") {
		t.Errorf("use is %q", use)
	}
}

func TestAMDUse(t *testing.T) {
	const cards, processes = "sys/bus/pci/devices/", "sys/devices/virtual/kfd/kfd/proc/"
	root := tree(t,
		cards+"a/mem_info_vram_used", "10737418240", cards+"a/gpu_busy_percent", "97",
		cards+"b/mem_info_vram_used", "1073741824", cards+"b/gpu_busy_percent", "20", cards+"b/drm/card1/card1-DP-1/enabled", "enabled",
		cards+"c/mem_info_vram_used", "2147483648", cards+"c/gpu_busy_percent", "50",
		processes+"41/vram_1", "10000000000", processes+"41/vram_2", "2097152", processes+"42/vram_4", "2147483648")
	m := &topology.Machine{}
	for i, pci := range []string{"a", "b", "c", "c"} {
		m.GPUs = append(m.GPUs, topology.GPU{Index: i, Vendor: topology.AMD, Device: topology.Device{PCI: pci}, DriverID: string(rune('1' + i))})
	}
	want := []string{"10 GiB used, 97% load, by pid 41", "1 GiB used, 20% load", "0 B used", "2 GiB used, by pid 42"}
	for i, use := range usesBelow(root, m) {
		if use.String() != want[i] || use.Busy != strings.Contains(want[i], "by") {
			t.Errorf("GPU %d: %q, busy %v; want %q", i, use, use.Busy, want[i])
		}
	}
}

func TestSplitOfACardsUse(t *testing.T) {
	const own, ownMPS, other = 1, 2, 3
	root := tree(t, "proc/1/comm", "python", "proc/2/comm", "nvidia-cuda-mps", "proc/3/comm", "python")
	for name, c := range map[string]struct {
		reading
		computes, othersWork bool
	}{
		"alone":                         {reading{used: 9*gib + 100*mib, percent: 99, clients: []client{{own, 9 * gib, true}}}, true, false},
		"beside a job":                  {reading{used: 18 * gib, clients: []client{{own, 9 * gib, true}, {other, 9 * gib, true}}}, true, true},
		"beside a small idle context":   {reading{used: 9*gib + 300*mib, clients: []client{{own, 9 * gib, true}, {other, 300 * mib, true}}}, true, false},
		"beside an unlisted job":        {reading{used: 18 * gib, clients: []client{{own, 9 * gib, true}, {own, 9 * gib, false}}}, true, true},
		"it only draws":                 {reading{used: 9 * gib, clients: []client{{own, 9 * gib, false}}}, false, false},
		"it is listed with no memory":   {reading{used: 9 * gib, clients: []client{{own, 0, true}, {other, 9 * gib, true}}}, false, true},
		"its MPS server has every card": {reading{used: 9 * gib, clients: []client{{ownMPS, 30 * mib, true}, {other, 8 * gib, true}}}, false, true},
	} {
		use := c.split(root, func(pid int) bool { return pid != other })
		if (len(use.Own) > 0) != c.computes || (use.Others.Busy && !use.Others.Light) != c.othersWork {
			t.Errorf("%s: got %+v", name, use)
		}
	}
}
