// Package fakenvml builds a stand-in for NVIDIA's libnvidia-ml.so.1, so that tests reach made-up GPUs through the real go-nvml.
package fakenvml

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

//go:embed testdata/nvml.c
var source []byte

const library = "libnvidia-ml.so.1"

// AnyHost stands for every host name that is not listed. Such hosts report the same UUIDs as each other.
const AnyHost = ""

// A Host is what NVML reports on one machine.
type Host struct {
	Cards     []Card // at most 32
	Driver    string // the version; DefaultDriver if empty
	Mismatch  bool   // the library does not match the kernel module
	Stuck     bool   // starting NVML never returns
	OldDriver bool   // NVLink states are told as before Hopper, and NoRecoveryAction holds too

	NoRecoveryAction bool   // the driver is older than release 570
	RealCosts        bool   // the calls that read health use as much CPU time as on an H100
	Ports            []Port // InfiniBand's, which are mlx5_0:1, mlx5_1:1 and so on
}

// DefaultDriver is the driver version of a Host that names none.
const DefaultDriver = "580.65.06"

// A Card is one physical GPU. The zero value is a healthy 80 GiB card with no links.
type Card struct {
	UUID      string // UUID(host, index) if empty
	Name      string
	Bus       int    // of its PCI address; 0x10 plus its index if 0
	CPUs      uint64 // a mask of the local CPUs; 0 leaves NVML unable to say
	Lost      bool   // it cannot be opened
	LostLater bool   // it can be opened, and then answers nothing
	Denied    bool   // it is counted, but the process may not open it
	Asleep    bool   // its NVLinks are idle and saving power
	MIG       bool   // it is in MIG mode, as it also is when it has Slices
	Slices    int    // at most 7; their UUIDs are SliceUUID(host, index, slice), and their GPU instances count from 7
	NVLinks   []int  // for each link, the index of the card at its far end, ToSwitch or ToUnknown

	// Device is the card's device file, if it has one. A process whose cgroup forbids that file is not told of the card.
	Device string

	Prohibited   bool // its compute mode admits no process
	Exclusive    bool // its compute mode admits one process
	NoPeerAccess bool // it cannot use the memory of a card to which it has no NVLink
	Screen       bool // it drives one
	NUMAMemory   bool // its memory is a NUMA node, as on a GH200, so MemoryUsed may be that of processes that have ended

	Memory uint64        // 80 GiB if 0
	Waking time.Duration // how long it takes to open, as without persistence mode

	Percent    int       // how busy it is
	MemoryUsed uint64    // beyond what its Processes hold: that of processes that NVML does not list, as in a container
	Processes  []Process // at most 8

	Health
}

// A Process is one that has a card open.
type Process struct {
	PID      int
	Memory   uint64
	Graphics bool // it only draws
	Slice    int  // which one it is on, if the card has any
}

// The far ends of links that do not lead to a card.
const (
	ToSwitch  = -1
	ToUnknown = -2 // as in a virtual machine that is not shown its switches
)

// WithGPUs returns a host with n healthy cards.
func WithGPUs(n int) Host { return Host{Cards: make([]Card, n)} }

// UUID returns the UUID of a host's card.
func UUID(host string, index int) string { return "GPU-" + uuid(fmt.Sprint(host, "/", index)) }

// SliceUUID returns the UUID of a MIG slice of a host's card.
func SliceUUID(host string, index, slice int) string {
	return "MIG-" + uuid(fmt.Sprint(host, "/", index, "/", slice))
}

func uuid(seed string) string {
	b := sha256.Sum256([]byte(seed))
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:16])
}

// Env builds the stand-in and returns the NAME=VALUE pairs that make a new process use it.
// hosts is keyed by what gethostname returns there. A host that is not listed has no driver.
func Env(t testing.TB, hosts map[string]Host) []string {
	t.Helper()
	testenv.Program(t, "gcc")
	// Not t.TempDir, which other users cannot enter: test hosts may log in as one.
	dir, err := os.MkdirTemp("", "gorun-nvml-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	build := func(dir string, _ ...string) (string, error) { return filepath.Join(dir, library), Build(dir) }
	content, err := testenv.Compiled(build, library, "go.mod", "internal/rig/fakenvml/*.go", "internal/rig/fakenvml/testdata/*.c")
	if err := cmp.Or(err, os.Chmod(dir, 0o755), os.WriteFile(filepath.Join(dir, library), content, 0o644), Describe(dir, hosts)); err != nil {
		t.Fatal(err)
	}
	return Variables(dir)
}

// Variables returns the NAME=VALUE pairs for a directory that Build and Describe have filled.
// Other tests have cards with the same UUIDs, so claims on these get a scope of their own.
func Variables(dir string) []string {
	return []string{"LD_LIBRARY_PATH=" + dir, "FAKE_NVML_DIR=" + dir, "GORUN_CLAIM_SCOPE=" + dir, "SYSFS_PATH=" + Sysfs(dir, AnyHost)}
}

// Build compiles dir/libnvidia-ml.so.1 against go-nvml's header. The flag -DMINIMAL leaves out all that it can.
func Build(dir string, flags ...string) error {
	list := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/NVIDIA/go-nvml")
	list.Dir = testenv.Root()
	module, err := list.Output()
	if err != nil {
		return fmt.Errorf("finding go-nvml: %w", err)
	}
	headers := filepath.Join(strings.TrimSpace(string(module)), "pkg", "nvml")
	gcc := exec.Command("gcc", "-shared", "-fPIC", "-Wall", "-pthread", "-I", headers, "-o", filepath.Join(dir, library), "-x", "c", "-")
	gcc.Args, gcc.Stdin = append(gcc.Args, flags...), bytes.NewReader(source)
	if out, err := gcc.CombinedOutput(); err != nil {
		return fmt.Errorf("compiling the stand-in NVML: %w\n%s", err, out)
	}
	return nil
}

// Describe writes into dir what the stand-in reports on each host. A running process sees it at its next query.
// It undoes all earlier changes of health.
func Describe(dir string, hosts map[string]Host) error {
	for name, host := range hosts {
		path := filepath.Join(dir, name+".host")
		if err := cmp.Or(os.WriteFile(path+".new", host.description(name), 0o644), os.Rename(path+".new", path)); err != nil {
			return err
		}
	}
	return resetChanges(dir, hosts)
}

func (h Host) description(name string) []byte {
	const versionMismatch, memory = 18, 80 << 30
	const prohibitedMode, exclusiveMode = 2, 3
	text := fmt.Appendln(nil, "driver", versionMismatch*bit(h.Mismatch), bit(h.Stuck), bit(h.OldDriver), bit(h.NoRecoveryAction), bit(h.RealCosts),
		cmp.Or(h.Driver, DefaultDriver))
	for i, c := range h.Cards {
		model := cmp.Or(c.Name, "Stand-in GPU")
		text = fmt.Appendf(text, "card %s %d %x %d %d %d %d %d %d %d %d %s\n", cmp.Or(c.UUID, UUID(name, i)), cmp.Or(c.Bus, 0x10+i), c.CPUs,
			bit(c.Lost)+2*bit(c.LostLater), bit(c.Denied), bit(c.Asleep), bit(c.MIG || c.Slices > 0), c.Percent, c.MemoryUsed,
			cmp.Or(c.Memory, memory), c.Waking.Microseconds(), model)
		text = fmt.Appendln(text, "traits", prohibitedMode*bit(c.Prohibited)+exclusiveMode*bit(c.Exclusive && !c.Prohibited), bit(c.NoPeerAccess), bit(c.Screen), bit(c.NUMAMemory))
		text = c.appendStates(text)
		for slice := range c.Slices {
			text = fmt.Appendln(text, "slice", SliceUUID(name, i, slice), memory/8, model, "MIG 1g.10gb")
		}
		for _, p := range c.Processes {
			text = fmt.Appendln(text, "process", p.PID, p.Memory, bit(p.Graphics), p.Slice)
		}
		for _, peer := range c.NVLinks {
			text = fmt.Appendln(text, "link", peer)
		}
		if c.Device != "" {
			text = fmt.Appendln(text, "device", c.Device)
		}
	}
	return text
}

func bit(b bool) int {
	if b {
		return 1
	}
	return 0
}
