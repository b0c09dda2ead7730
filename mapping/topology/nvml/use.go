package nvml

import (
	"cmp"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

const (
	idleMemory    = 512 << 20 // more than a driver keeps on a card that nobody uses
	desktopMemory = 2 << 30   // more than a screen, or a program that only draws on one, takes
	// A load counts as work only if some memory is used too, because the driver goes on reporting a load after its
	// process has ended, and reports one for a card that has just been opened.
	workingLoad, workingMemory = 10, 64 << 20
	// contextMemory is more than a CUDA context takes, with its libraries loaded and no data.
	contextMemory = 1 << 30
	// leastContextMemory is less than any CUDA context takes. Some drivers also list a process, with no memory, on the
	// cards that it only sees.
	leastContextMemory = 16 << 20
	// A desktop that is in use can keep its card this busy, and hold this much in programs that are not known by name.
	desktopLoad, largeDesktopMemory = 50, 4 << 30
)

// desktopPrograms count as part of a desktop however much memory they hold, and even if they use CUDA, as some do to
// encode the screen. The kernel keeps only the first 15 bytes of a name.
var desktopPrograms = []string{
	"X", "Xorg", "Xwayland", "gnome-shell", "gnome-remote-de", "kwin_x11", "kwin_wayland", "plasmashell", "nautilus",
}

// mpsServer stays on a card between jobs, so it does not count as work. The driver lists its clients separately.
const mpsServer = "nvidia-cuda-mps"

// Uses returns what each of m.GPUs is doing, where m is this machine. A GPU that cannot be asked is not busy,
// but one that fails to answer in time is, since it may be somebody else's.
func Uses(m *topology.Machine) []topology.Use { return usesBelow("/", m) }

func usesBelow(root string, m *topology.Machine) []topology.Use {
	var readings map[string]reading
	var timedOut bool
	if slices.ContainsFunc(m.GPUs, isKnownToNVML) {
		readings, timedOut = queryReadings(nil)
	}
	uses := make([]topology.Use, len(m.GPUs))
	for i, gpu := range m.GPUs {
		r, known := readings[gpu.UUID]
		if gpu.Vendor == topology.AMD && gpu.Fault == "" {
			r = readAMD(root, m, gpu)
		} else if !known {
			r.percent = -1
		}
		uses[i] = r.use(root)
		uses[i].Busy = uses[i].Busy || timedOut && !known && isNVIDIA(gpu) && gpu.Fault == ""
		if gpu.ComputeMode == topology.ComputeExclusive {
			uses[i].MPS = uses[i].MPS || mpsDaemonRuns(root)
		}
	}
	return uses
}

// A SplitUse is the use of one GPU, divided between the caller's processes and all others.
type SplitUse struct {
	Own    []topology.Process // those of the caller's that have a compute context there
	Others topology.Use       // as if the caller's were not there, though a load may be theirs
}

// ReadSplitUse asks one of this machine's NVIDIA GPUs who uses it, and reports whether it has listed its processes.
// It opens no other card, and blocks for as long as the driver does. The card may stay open until [AllowClosing].
func ReadSplitUse(gpu topology.GPU, isOwn func(pid int) bool) (use SplitUse, isKnown bool) {
	r := queryCard(gpu.PCI)[gpu.UUID]
	return r.split("/", isOwn), r.listsClients
}

func (r reading) split(root string, isOwn func(pid int) bool) (use SplitUse) {
	all, ownMemory := r.clients, map[int]int64{}
	r.clients = nil
	for _, c := range all {
		if !isOwn(c.pid) {
			r.clients = append(r.clients, c)
			continue
		}
		ownMemory[c.pid] = max(ownMemory[c.pid], c.memory)
		if p := identifyProcess(root, c); c.computes && c.memory >= leastContextMemory && p.Name != mpsServer {
			use.Own = append(use.Own, p)
		}
	}
	for _, memory := range ownMemory {
		r.used = max(r.used-memory, 0)
	}
	if len(use.Own) > 0 && !slices.ContainsFunc(r.clients, func(c client) bool { return c.computes }) {
		r.percent = -1 // nothing shows that the load is another's
	}
	use.Others = r.use(root)
	return use
}

// mpsDaemonRuns reports whether the MPS control daemon, which starts a server for its first client, has made its socket.
func mpsDaemonRuns(root string) bool {
	_, err := os.Stat(root + cmp.Or(os.Getenv("CUDA_MPS_PIPE_DIRECTORY"), "tmp/nvidia-mps") + "/control")
	return err == nil
}

// A reading is what a driver says of one GPU's use.
type reading struct {
	used, total int64
	reserved    int64 // an upper estimate of the driver's own part of used, if the driver does not report it
	percent     int
	screen      bool // the card drives a screen
	// numaMemory says that the card's memory is a NUMA node, as on a GH200. The kernel then counts pages as used
	// after their process has ended, and keeps pages of its own there.
	numaMemory   bool
	clients      []client
	listsClients bool // NVML has answered the question of which processes compute

	clock        int
	clockReasons ClockReasons
}

// A client is a process as a driver lists it. It may be listed once for each kind of context that it has.
type client struct {
	pid      int
	memory   int64
	computes bool // it has a compute context, and not only a graphics one
}

// use decides from a reading whether the GPU is busy, and with what. root is the directory that holds proc.
func (r reading) use(root string) topology.Use {
	use := topology.Use{MemoryUsed: r.used, Percent: r.percent}
	unexplained, desktop := r.used-r.reserved, r.screen
	for _, c := range r.clients {
		if slices.ContainsFunc(use.Processes, func(p topology.Process) bool { return p.PID == c.pid }) {
			continue
		}
		p := identifyProcess(root, c)
		if p.Name == mpsServer {
			use.MPS = true
			continue
		}
		computes := slices.ContainsFunc(r.clients, func(other client) bool { return other.pid == c.pid && other.computes })
		p.Display = slices.Contains(desktopPrograms, p.Name) || !computes && p.Memory < desktopMemory
		use.Processes = append(use.Processes, p)
		use.Busy = use.Busy || !p.Display
		desktop = desktop || p.Display
		unexplained -= p.Memory
	}
	slices.SortStableFunc(use.Processes, func(a, b topology.Process) int { return cmp.Compare(b.Memory, a.Memory) })
	switch {
	case use.Busy:
	case r.numaMemory:
		use.Busy = r.percent >= workingLoad
	case r.screen:
		use.Busy = unexplained > desktopMemory
	default:
		use.Busy = unexplained > idleMemory || !desktop && r.percent >= workingLoad && unexplained > workingMemory
	}
	if r.numaMemory {
		unexplained = 0
	}
	use.Light = use.Busy && r.isLight(use.Processes, max(unexplained, 0))
	return use
}

// isLight reports whether all that is on a busy GPU, apart from a desktop, is small and idle.
func (r reading) isLight(processes []topology.Process, unexplained int64) bool {
	var work, display int64
	for _, p := range processes {
		if p.Display {
			display += p.Memory
		} else {
			work += p.Memory
		}
	}
	switch {
	case r.numaMemory && len(processes) == 0: // the only sign is a load, which may be that of a job that has just ended
		return true
	case r.screen || display > workingMemory: // a server's X holds a few MiB on every card, and causes no load
		return work <= contextMemory && unexplained <= largeDesktopMemory && r.percent < desktopLoad
	}
	return work+unexplained <= contextMemory && r.percent < workingLoad
}

func identifyProcess(root string, c client) topology.Process {
	p := topology.Process{PID: c.pid, Memory: c.memory}
	dir := root + "proc/" + strconv.Itoa(c.pid)
	info, err := os.Stat(dir)
	if err != nil {
		return p
	}
	p.Name = text.Masked(fileText(dir + "/comm")) // another user chose this name, and it is shown on a terminal
	p.User = strconv.Itoa(int(info.Sys().(*syscall.Stat_t).Uid))
	if owner, err := user.LookupId(p.User); err == nil {
		p.User = owner.Username
	}
	return p
}

// fileText returns the content of one of the kernel's files, or "".
func fileText(path string) string {
	data, _ := os.ReadFile(path)
	return strings.TrimSpace(string(data))
}
