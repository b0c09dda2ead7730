package topology

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

const (
	cpuDir  = "/sys/devices/system/cpu/"
	nodeDir = "/sys/devices/system/node/"
)

// A sysfsReader reads /sys and /proc below a root. Any file may be missing, as in containers and partial copies.
type sysfsReader struct {
	builder
	root   string // empty for this machine
	buffer []byte
}

func readSysfs(root string) (*Machine, error) {
	r := sysfsReader{root: strings.TrimSuffix(filepath.Clean(root), "/"), buffer: make([]byte, 64<<10)}
	r.Name = r.text("/proc/sys/kernel/hostname")
	allowedCPUs, allowedNodes := r.allowed()
	r.CPUs = r.onlineCPUs().Intersect(allowedCPUs)
	if r.CPUs.IsEmpty() && r.root == "" && allowedCPUs.Len() < MaxCPUs { // a sandbox without /sys
		r.CPUs = allowedCPUs
	}
	if r.CPUs.IsEmpty() {
		return nil, errors.New("no CPU under sys/devices/system/cpu: name the directory that holds the copies of sys and proc")
	}
	r.readCores()
	r.readCaches()
	r.readNUMANodes(allowedNodes)
	r.readPCI()
	ordinals := r.readAMDCompute()
	m, err := r.finish()
	if err != nil {
		return nil, err
	}
	for i := range m.GPUs {
		if gpu := &m.GPUs[i]; len(ordinals[gpu.PCI]) > 0 {
			gpu.Ordinal, ordinals[gpu.PCI] = ordinals[gpu.PCI][0], ordinals[gpu.PCI][1:]
		}
	}
	return m, nil
}

// text returns the start of a small file, or "". It takes half the system calls of os.ReadFile,
// which matters for a thousand files. It also neither blocks nor fills memory if a copy of /sys holds a pipe or a huge file.
func (r *sysfsReader) text(path string) string {
	fd, err := syscall.Open(r.root+path, syscall.O_RDONLY|syscall.O_CLOEXEC|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer syscall.Close(fd)
	n, _ := syscall.Read(fd, r.buffer)
	return strings.Trim(string(r.buffer[:max(n, 0)]), " \t\r\n\x00")
}

// field returns what follows a name at the start of a line, in text such as "Model: \t Tesla T4".
func field(text, name string) string {
	for line := range strings.Lines(text) {
		if value, ok := strings.CutPrefix(line, name); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// names lists a directory in order.
func (r *sysfsReader) names(dir string) []string {
	entries, _ := os.ReadDir(r.root + dir)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}

// numbered returns the numbers of a directory's entries such as "cpu12", in order.
func (r *sysfsReader) numbered(dir, prefix string) []int {
	var ids []int
	for _, name := range r.names(dir) {
		digits, ok := strings.CutPrefix(name, prefix)
		if id, err := strconv.ParseUint(digits, 10, 31); ok && err == nil && id < MaxCPUs {
			ids = append(ids, int(id))
		}
	}
	slices.Sort(ids)
	return ids
}

// cpus reads a set from the first file that has it. The kernel gives most sets both as a mask and as a list.
func (r *sysfsReader) cpus(dir string, files ...string) CPUSet {
	for _, file := range files {
		parse := parseMask
		if strings.HasSuffix(file, "list") {
			parse = ParseCPUSet
		}
		if set, _ := parse(r.text(dir + file)); !set.IsEmpty() {
			return set
		}
	}
	return CPUSet{}
}

// allowed returns the CPUs and NUMA nodes of the process's affinity or, in a copy without that, of its cpuset.
func (r *sysfsReader) allowed() (cpus, nodes CPUSet) {
	status := r.text("/proc/self/status")
	limit := func(statusField, resource string) CPUSet {
		list := field(status, statusField)
		if list == "" {
			list = r.cpusetList(resource)
		}
		if set, _ := ParseCPUSet(list); !set.IsEmpty() {
			return set
		}
		return allCPUs()
	}
	return limit("Cpus_allowed_list:", "cpus"), limit("Mems_allowed_list:", "mems")
}

// cpusetList returns the "cpus" or "mems" of the process's control group, wherever that is mounted.
func (r *sysfsReader) cpusetList(resource string) string {
	group := cmp.Or(r.text("/proc/self/cpuset"), field(r.text("/proc/self/cgroup"), "0::"))
	for line := range strings.Lines(r.text("/proc/mounts")) {
		mount := strings.Fields(line)
		if len(mount) < 3 || !slices.Contains([]string{"cgroup2", "cgroup", "cpuset"}, mount[2]) {
			continue
		}
		dir := filepath.Join("/", mount[1], group) + "/"
		if list := cmp.Or(r.text(dir+"cpuset."+resource+".effective"), r.text(dir+"cpuset."+resource), r.text(dir+resource)); list != "" {
			return list
		}
	}
	return ""
}

func (r *sysfsReader) onlineCPUs() CPUSet {
	present := r.numbered(cpuDir, "cpu")
	if online, _ := ParseCPUSet(r.text(cpuDir + "online")); !online.IsEmpty() {
		return NewCPUSet(present...).Intersect(online)
	}
	return NewCPUSet(slices.DeleteFunc(present, func(cpu int) bool { return r.text(cpuPath(cpu)+"online") == "0" })...)
}

func cpuPath(cpu int) string { return cpuDir + "cpu" + strconv.Itoa(cpu) + "/" }

// eachShared calls found once for each set of CPUs that share a core, package or cache, with the directory of its first CPU.
// The sets never overlap, whatever a hypervisor reports.
func (r *sysfsReader) eachShared(dir string, files []string, found func(dir string, cpus CPUSet)) {
	for left := r.CPUs; !left.IsEmpty(); {
		first, path := NewCPUSet(left.First()), cpuPath(left.First())+dir
		cpus := r.cpus(path, files...).Intersect(left)
		if !cpus.IsEmpty() {
			found(path, cpus)
		}
		left = left.Minus(cpus.Union(first))
	}
}

func (r *sysfsReader) readCores() {
	coreFiles := []string{"thread_siblings", "thread_siblings_list", "core_cpus", "core_cpus_list"}
	packageFiles := []string{"core_siblings", "core_siblings_list", "package_cpus", "package_cpus_list"}
	r.eachShared("topology/", coreFiles, func(_ string, cpus CPUSet) {
		r.Cores = append(r.Cores, Core{cpus})
	})
	r.eachShared("topology/", packageFiles, func(dir string, cpus CPUSet) {
		id, err := strconv.Atoi(r.text(dir + "physical_package_id"))
		if err != nil || id < 0 {
			id = len(r.Packages)
		}
		if i := slices.IndexFunc(r.Packages, func(p Package) bool { return p.ID == id }); i >= 0 {
			r.Packages[i].CPUs = r.Packages[i].CPUs.Union(cpus)
			return
		}
		r.Packages = append(r.Packages, Package{ID: id, CPUs: cpus})
	})
	if len(r.Packages) == 0 {
		r.Packages = []Package{{CPUs: r.CPUs}}
	}
}

func (r *sysfsReader) readCaches() {
	first := cpuPath(r.CPUs.First())
	var done [4]bool
	for _, index := range r.numbered(first+"cache", "index") {
		dir := "cache/index" + strconv.Itoa(index) + "/"
		level, _ := strconv.Atoi(r.text(first + dir + "level"))
		if level < 1 || level > 3 || done[level] || r.text(first+dir+"type") == "Instruction" {
			continue
		}
		done[level] = true
		r.eachShared(dir, []string{"shared_cpu_map", "shared_cpu_list"}, func(dir string, cpus CPUSet) {
			r.Caches = append(r.Caches, Cache{Level: level, Size: parseKiB(r.text(dir + "size")), CPUs: cpus})
		})
	}
}

// readNUMANodes leaves out the nodes that are a GPU's memory, which CPUs should not be given.
func (r *sysfsReader) readNUMANodes(allowed CPUSet) {
	for _, gpu := range r.names(nvidiaDir) {
		node, _ := ParseCPUSet(field(r.text(nvidiaDir+gpu+"/numa_status"), "Node:"))
		allowed = allowed.Minus(node)
	}
	for _, id := range r.numbered(nodeDir, "node") {
		name := strconv.Itoa(id)
		dir := nodeDir + "node" + name + "/"
		node := NUMANode{ID: id, CPUs: r.cpus(dir, "cpumap", "cpulist")}
		node.Memory = parseKiB(field(r.text(dir+"meminfo"), "Node "+name+" MemTotal:"))
		// The kernel never lists a node without memory as allowed.
		if allowed.Contains(id) || node.Memory == 0 && node.CPUs.Overlaps(r.CPUs) {
			r.NUMANodes = append(r.NUMANodes, node)
		}
	}
	if len(r.NUMANodes) == 0 {
		r.NUMANodes = []NUMANode{{Memory: parseKiB(field(r.text("/proc/meminfo"), "MemTotal:")), CPUs: r.CPUs}}
	}
}
