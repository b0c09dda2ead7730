//go:build cgo

package nvml

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// The loader reads LD_LIBRARY_PATH only at start, so each query runs in a new copy of the test binary.
const queryVariable = "GORUN_TEST_NVML_QUERY"

type answer struct {
	Machine *topology.Machine
	Loads   map[string]Load
	Uses    []topology.Use
	Health  []Health
	Watched string
}

// A query asks for loads, and for the machine as it would be if sysfs showed Sysfs.
type query struct {
	Sysfs []topology.GPU
	UUIDs []string

	WakeLimit time.Duration
	Watch     bool
}

func TestMain(m *testing.M) {
	if text := os.Getenv(queryVariable); text != "" {
		if err := answerQuery(text); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	os.Exit(m.Run())
}

func answerQuery(text string) error {
	var q query
	if err := json.Unmarshal([]byte(text), &q); err != nil {
		return err
	}
	machine := &topology.Machine{CPUs: topology.NewCPUSet(0, 1, 2), GPUs: q.Sysfs, NUMANodes: []topology.NUMANode{
		{ID: 0, CPUs: topology.NewCPUSet(0, 1)}, {ID: 1, CPUs: topology.NewCPUSet(2)},
	}}
	if q.WakeLimit > 0 {
		openTimeout, answerTimeout = q.WakeLimit, q.WakeLimit
	}
	release := holdDriver()
	addNVIDIA(machine, nil)
	a := answer{Machine: machine, Loads: Loads(q.UUIDs), Uses: Uses(machine), Health: ReadHealth(machine, Repairs|Clocks|NVLink|PCIe)}
	if q.Watch {
		a.Watched = watchSecondCard(release)
	}
	return json.NewEncoder(os.Stdout).Encode(a)
}

// watchSecondCard raises Xids on two cards, and says what a Watch of one sees before and after it has closed the other.
func watchSecondCard(releaseDiscovery func()) (seen string) {
	raise := func(card, xid int) {
		_ = fakenvml.Change(os.Getenv("FAKE_NVML_DIR"), fakenvml.AnyHost, card, "xid", xid)
	}
	w := OpenWatch([]string{"0000:11:00.0"})
	defer w.Close()
	raise(1, 13)
	w.Listen()
	for _, xid := range []int{31, 48} {
		raise(0, 79)
		raise(1, xid)
		xids, _ := w.Xids()
		seen += fmt.Sprint(xids, " x", w.Read(0, PCIe).PCIeWidth, " ", shared.hasCardsToClose.Load(), "; ")
		releaseDiscovery()
		releaseDiscovery = func() {}
		w.CloseOtherCards()
	}
	return seen
}

func ask(t *testing.T, dir string, host *fakenvml.Host, q query) answer {
	t.Helper()
	descriptions := t.TempDir()
	if host != nil {
		if err := fakenvml.Describe(descriptions, map[string]fakenvml.Host{fakenvml.AnyHost: *host}); err != nil {
			t.Fatal(err)
		}
	}
	text, _ := json.Marshal(q)
	return run(t, string(text), "LD_LIBRARY_PATH="+dir, "FAKE_NVML_DIR="+descriptions)
}

func run(t *testing.T, query string, env ...string) (a answer) {
	t.Helper()
	child := exec.Command(os.Args[0])
	child.Env, child.Stderr = append(env, queryVariable+"="+query, "GORACE=atexit_sleep_ms=0"), os.Stderr
	out, err := child.Output()
	if err == nil {
		err = json.Unmarshal(out, &a)
	}
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func build(t *testing.T, flags ...string) string {
	t.Helper()
	testenv.Program(t, "gcc")
	dir := t.TempDir()
	if err := fakenvml.Build(dir, flags...); err != nil {
		t.Fatal(err)
	}
	return dir
}

// summary gives each GPU's ordinal, address, NUMA nodes, CPUs, UUID and the start of its fault.
func summary(m *topology.Machine) (lines []string) {
	for _, gpu := range m.GPUs {
		fault, _, _ := strings.Cut(gpu.Fault, ":")
		lines = append(lines, strings.Join(strings.Fields(fmt.Sprint(gpu.Ordinal, " ", gpu.PCI, " ", gpu.NUMA, " ", gpu.CPUs, " ", gpu.UUID, " ", fault)), " "))
	}
	return lines
}

func inSysfs(vendor topology.Vendor, pci string) topology.GPU {
	return topology.GPU{Vendor: vendor, Device: topology.Device{PCI: pci, NUMA: []int{1}, CPUs: topology.NewCPUSet(2)}}
}

func TestDriver(t *testing.T) {
	dir := build(t)
	uuid := func(i int) string { return fakenvml.UUID(fakenvml.AnyHost, i) }
	slice := func(i int) string { return fakenvml.SliceUUID(fakenvml.AnyHost, 0, i) }
	cards := func(cards ...fakenvml.Card) *fakenvml.Host { return &fakenvml.Host{Cards: cards} }
	nvidia := func(pci string) topology.GPU { return inSysfs(topology.NVIDIA, pci) }

	for name, c := range map[string]struct {
		host  *fakenvml.Host
		sysfs []topology.GPU
		want  []string
		fault string
	}{
		"absent from sysfs, out of PCI order": {
			host: cards(fakenvml.Card{Bus: 0xb1, CPUs: 0b1100}, fakenvml.Card{Bus: 0x07}),
			want: []string{"0 0000:07:00.0 [0 1] 0-2 " + uuid(1), "1 0000:b1:00.0 [1] 2 " + uuid(0)},
		},
		"a job that is given one card of two": {
			host: cards(fakenvml.Card{Bus: 0x11}), sysfs: []topology.GPU{nvidia("0000:10:00.0"), nvidia("0000:11:00.0")},
			want: []string{"0 0000:11:00.0 [1] 2 " + uuid(0)},
		},
		"beside another vendor": {
			host: cards(fakenvml.Card{}), sysfs: []topology.GPU{inSysfs(topology.AMD, "0000:05:00.0")},
			want: []string{"0 0000:05:00.0 [1] 2", "0 0000:10:00.0 [0 1] 0-2 " + uuid(0)},
		},
		"three slices beside a whole card": {
			host: cards(fakenvml.Card{Slices: 3, CPUs: 1}, fakenvml.Card{CPUs: 1}),
			want: []string{"0 0000:10:00.0 [0] 0 " + slice(0), "0 0000:10:00.0 [0] 0 " + slice(1), "0 0000:10:00.0 [0] 0 " + slice(2), "1 0000:11:00.0 [0] 0 " + uuid(1)},
		},
		"MIG with no slice": {
			host: cards(fakenvml.Card{MIG: true, CPUs: 1}),
			want: []string{"0 0000:10:00.0 [0] 0 " + uuid(0) + " in MIG mode with no instance"},
		},
		"lost cards keep their numbers": {
			host: cards(fakenvml.Card{Lost: true}, fakenvml.Card{CPUs: 1}, fakenvml.Card{LostLater: true}),
			want: []string{"0 [0 1] 0-2 lost", "1 0000:11:00.0 [0] 0 " + uuid(1), "2 [0 1] 0-2 lost"},
		},
		"a lost card is named from sysfs": {
			host: cards(fakenvml.Card{}, fakenvml.Card{Lost: true}), sysfs: []topology.GPU{nvidia("0000:10:00.0"), nvidia("0000:11:00.0")},
			want: []string{"0 0000:10:00.0 [1] 2 " + uuid(0), "1 0000:11:00.0 [1] 2 lost"},
		},
		"another job's card has no number in CUDA": {
			host: cards(fakenvml.Card{Denied: true}, fakenvml.Card{CPUs: 1}, fakenvml.Card{CPUs: 1}),
			want: []string{"2 [0 1] 0-2 no permission to use it", "0 0000:11:00.0 [0] 0 " + uuid(1), "1 0000:12:00.0 [0] 0 " + uuid(2)},
		},
		"driver mismatch":    {host: &fakenvml.Host{Mismatch: true}, fault: "NVIDIA driver/library version mismatch"},
		"no driver, no card": {},
		"no driver for a card": {
			sysfs: []topology.GPU{nvidia("0000:10:00.0")}, fault: "the NVIDIA driver is not loaded",
			want: []string{"0 0000:10:00.0 [1] 2 the NVIDIA driver is not loaded"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := ask(t, dir, c.host, query{Sysfs: c.sysfs}).Machine
			if diff := cmp.Diff(c.want, summary(m)); diff != "" {
				t.Errorf("GPUs (-want +got):\n%s", diff)
			}
			if fault, _, _ := strings.Cut(m.DriverFault, ":"); fault != c.fault {
				t.Errorf("driver fault is %q, want %q", m.DriverFault, c.fault)
			}
		})
	}

	t.Run("NVLink", func(t *testing.T) {
		const sw = fakenvml.ToSwitch
		for _, old := range []bool{false, true} {
			host := cards(fakenvml.Card{NVLinks: []int{1, 1}}, fakenvml.Card{NVLinks: []int{0, 0}},
				fakenvml.Card{NVLinks: []int{sw, sw, sw}}, fakenvml.Card{NVLinks: []int{sw, sw, sw}, Asleep: true})
			host.OldDriver = old
			m := ask(t, dir, host, query{}).Machine
			got := fmt.Sprint(m.Between(0, 1), m.Between(1, 2), m.Between(2, 3), m.Between(2, 3).Bandwidth, " ", m.DriverVersion)
			if want := "NV2 NODE NV3 75 " + fakenvml.DefaultDriver; got != want {
				t.Errorf("old driver %v: got %s, want %s", old, got, want)
			}
		}
	})

	t.Run("NVLinks to a hidden switch", func(t *testing.T) {
		card := fakenvml.Card{NVLinks: slices.Repeat([]int{fakenvml.ToUnknown}, 18)}
		if got := ask(t, dir, cards(card, card), query{}).Machine.Between(0, 1).String(); got != "NV18" {
			t.Errorf("got %s, want NV18", got)
		}
	})

	// The driver's healthy calls must meet this limit too, even on a busy machine.
	const wakeLimit = 2 * time.Second

	t.Run("a card that never opens", func(t *testing.T) {
		t.Parallel()
		m := ask(t, dir, cards(fakenvml.Card{Waking: time.Hour}), query{WakeLimit: wakeLimit}).Machine
		if diff := cmp.Diff([]string{"0 [0 1] 0-2 it did not answer in time"}, summary(m)); diff != "" {
			t.Errorf("GPUs (-want +got):\n%s", diff)
		}
	})

	t.Run("a card that opens and never answers", func(t *testing.T) {
		t.Parallel()
		got := ask(t, dir, cards(fakenvml.Card{Health: fakenvml.Health{Hangs: true}}, fakenvml.Card{CPUs: 1}), query{WakeLimit: wakeLimit})
		if diff := cmp.Diff([]string{"0 [0 1] 0-2 it did not answer in time", "1 0000:11:00.0 [0] 0 " + uuid(1)}, summary(got.Machine)); diff != "" {
			t.Errorf("GPUs (-want +got):\n%s", diff)
		}
		if got.Uses[1].Busy {
			t.Error("the other card counts as busy")
		}
	})

	t.Run("a driver that never starts", func(t *testing.T) {
		m := ask(t, dir, &fakenvml.Host{Stuck: true}, query{WakeLimit: 50 * time.Millisecond}).Machine
		if !strings.HasPrefix(m.DriverFault, "it did not answer in time") {
			t.Errorf("the driver's fault is %q", m.DriverFault)
		}
	})

	t.Run("a watch", func(t *testing.T) {
		got := ask(t, dir, cards(fakenvml.Card{}, fakenvml.Card{}), query{Watch: true}).Watched
		if want := "[{0 31}] x16 true; [{0 48}] x16 false; "; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})

	t.Run("health, by an older driver and a newer one", func(t *testing.T) {
		state := fakenvml.Health{Recovery: 2, Uncorrected: 3, RemapPending: true, ClockReasons: 0x44, LinksDown: 1, PCIeWidth: 8}
		host := cards(fakenvml.Card{Health: state, NVLinks: slices.Repeat([]int{fakenvml.ToSwitch}, 3)})
		want := Health{
			Uncorrected: new(uint64(3)), RepairPending: true, ClockReasons: 0x44,
			NVLinks: 2, NVLinkRecoveries: new(uint64(0)), PCIeWidth: 8, MaxPCIeWidth: 16,
		}
		for _, host.OldDriver = range []bool{true, false} {
			if diff := cmp.Diff([]Health{want}, ask(t, dir, host, query{}).Health); diff != "" {
				t.Errorf("old driver %v (-want +got):\n%s", host.OldDriver, diff)
			}
			want.RecoveryAction = new(uint64(2))
		}
	})

	t.Run("instances", func(t *testing.T) {
		if got := ask(t, dir, cards(fakenvml.Card{Slices: 3}), query{}).Machine.GPUs[2].DriverID; got != "9/0" {
			t.Errorf("the third slice is %q, want 9/0", got)
		}
	})

	t.Run("uses", func(t *testing.T) {
		const unseen = 1 << 30 // past any process number
		me, _ := user.Current()
		name := filepath.Base(os.Args[0])
		host := cards(
			fakenvml.Card{},
			fakenvml.Card{Percent: 93, Processes: []fakenvml.Process{{PID: unseen, Memory: gib}, {PID: os.Getpid(), Memory: 70 * gib}}},
			fakenvml.Card{MemoryUsed: 40 * gib},
			fakenvml.Card{Percent: 12, Processes: []fakenvml.Process{{PID: unseen, Memory: gib, Graphics: true}}},
			fakenvml.Card{Lost: true},
			fakenvml.Card{Slices: 2, Processes: []fakenvml.Process{{PID: unseen, Memory: gib, Slice: 1}}})
		var got []string
		for _, use := range ask(t, dir, host, query{}).Uses {
			got = append(got, fmt.Sprint(use.Busy, " ", use))
		}
		want := []string{
			"false 0 B used, 0% load",
			fmt.Sprintf("true 71 GiB used, 93%% load, by %.15s (%s, pid %d), pid %d", name, me.Username, os.Getpid(), unseen),
			"true 40 GiB used, 0% load, by a process that cannot be seen from here",
			"false 1 GiB used, 12% load",
			"false 0 B used",
			"false 0 B used", fmt.Sprint("true 1 GiB used, by pid ", unseen),
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("uses (-want +got):\n%s", diff)
		}
	})

	t.Run("loads", func(t *testing.T) {
		host := cards(fakenvml.Card{Slices: 1}, fakenvml.Card{Percent: 93, MemoryUsed: 5}, fakenvml.Card{Lost: true}, fakenvml.Card{})
		got := ask(t, dir, host, query{UUIDs: []string{slice(0), uuid(1), uuid(2)}}).Loads
		if diff := cmp.Diff(map[string]Load{slice(0): {-1, 0, 10 << 30, 0, 0}, uuid(1): {93, 5, 80 << 30, 1980, 0}}, got); diff != "" {
			t.Errorf("loads (-want +got):\n%s", diff)
		}
	})
}

func TestLinksToSwitchesKnownByAddress(t *testing.T) {
	m := &topology.Machine{NVSwitches: []topology.Device{{PCI: "a"}, {PCI: "b"}}}
	links := []topology.Link{{To: "a", Count: 2, Bandwidth: 50}, {To: "c", Count: 1, Bandwidth: 25}, {To: "b", Count: 1, Bandwidth: 25}}
	if got, want := fmt.Sprint(bundleSwitchLinks(m, links)), "[{c 1 25} {nvswitch 3 75}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestLibraryWithFewSymbols(t *testing.T) {
	host, uuid := fakenvml.WithGPUs(2), func(i int) string { return fakenvml.UUID(fakenvml.AnyHost, i) }
	got := ask(t, build(t, "-DMINIMAL"), &host, query{UUIDs: []string{uuid(0)}, Watch: true})
	if diff := cmp.Diff([]string{"0 [0 1] 0-2 " + uuid(0), "1 [0 1] 0-2 " + uuid(1)}, summary(got.Machine)); diff != "" {
		t.Errorf("GPUs (-want +got):\n%s", diff)
	}
	if !slices.Equal(got.Health, make([]Health, 2)) || strings.Count(got.Watched, "[] x0") != 2 {
		t.Errorf("health is %v and a watch saw %q, want nothing known", got.Health, got.Watched)
	}
	if len(got.Loads) > 0 {
		t.Errorf("loads are %v, want none", got.Loads)
	}
}

func TestStandInAnswersByHostName(t *testing.T) {
	name, err := os.Hostname()
	if err != nil {
		t.Fatal(err)
	}
	env := fakenvml.Env(t, map[string]fakenvml.Host{name: fakenvml.WithGPUs(3), fakenvml.AnyHost: fakenvml.WithGPUs(1)})
	if gpus := run(t, "{}", env...).Machine.GPUs; len(gpus) != 3 || gpus[2].UUID != fakenvml.UUID(name, 2) {
		t.Errorf("GPUs are %v, want this host's three", gpus)
	}
}

func TestDiscoverFindsCPUs(t *testing.T) {
	m, err := Discover()
	if err != nil || len(m.Cores) == 0 {
		t.Errorf("Discover() = %v, %v; want a machine with cores", m, err)
	}
}

func BenchmarkDiscover(b *testing.B) {
	for b.Loop() {
		if _, err := Discover(); err != nil {
			b.Fatal(err)
		}
	}
}
