package claims

import (
	"bytes"
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

// longestItem is what a socket's 107 bytes leave for a GPU's name or a list of CPUs.
const longestItem = 50

// names makes and reads the names of sockets. Other releases of gorun run beside this one, so their form is fixed:
//
//	@gorun/claim/SCOPE/turn                    the host's lock
//	@gorun/claim/SCOPE/JOB.UID.PID/gpu/NAME
//	@gorun/claim/SCOPE/JOB.UID.PID/cpu/LIST
//	@gorun/claim/SCOPE/JOB.UID.PID/bell        where a holder of borrowed CPUs is notified of new claims
type names struct{ scope, job, holder string }

func newNames(scope, job string) names {
	digest := func(text string) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(text))) }
	n := names{scope: "@gorun/claim/" + digest(scope) + "/", job: digest(job)}
	n.holder = fmt.Sprintf("%s%s.%d.%d/", n.scope, n.job, os.Getuid(), os.Getpid())
	return n
}

// GPUName returns the same name for a GPU in every job, whichever of the host's GPUs each can see.
func GPUName(g topology.GPU) string {
	name := cmp.Or(g.UUID, g.PCI, strconv.Itoa(g.Index))
	return name[max(len(name)-longestItem, 0):]
}

func (n names) lock() string { return n.scope + "turn" }

func (n names) listener() string { return n.holder + "bell" }

// of returns the names of a claim's sockets. A long list of CPUs takes several.
func (n names) of(want Request) []string {
	var all []string
	for _, gpu := range want.GPUs {
		all = append(all, n.holder+"gpu/"+gpu)
	}
	for rest := want.CPUs.String(); rest != ""; {
		end := len(rest)
		if end > longestItem {
			end = strings.LastIndexByte(rest[:longestItem], ',')
		}
		all, rest = append(all, n.holder+"cpu/"+rest[:end]), strings.TrimPrefix(rest[end:], ",")
	}
	return all
}

// others lists the claims of other jobs. It skips names that it does not understand.
func (n names) others() ([]Claim, error) {
	file, err := os.Open("/proc/net/unix")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	// The kernel can lose its place between two reads if sockets close meanwhile, so a large buffer keeps the reads few.
	table := bytes.NewBuffer(make([]byte, 0, 16<<10))
	if _, err := table.ReadFrom(file); err != nil {
		return nil, err
	}
	claims := map[string]Claim{}
	for line := range strings.Lines(table.String()) {
		_, name, ours := strings.Cut(strings.TrimSpace(line), " "+n.scope)
		if !ours {
			continue
		}
		holder, item, _ := strings.Cut(name, "/")
		c := claims[holder]
		if _, err := fmt.Sscanf(holder, "%8s.%d.%d", &c.job, &c.UID, &c.PID); err != nil || c.job == n.job {
			continue
		}
		switch kind, value, _ := strings.Cut(item, "/"); kind {
		case "gpu":
			c.GPUs = append(c.GPUs, value)
		case "cpu":
			cpus, _ := topology.ParseCPUSet(value)
			c.CPUs = c.CPUs.Union(cpus)
		case "bell":
			c.listenerName = n.scope + name
		}
		claims[holder] = c
	}
	return slices.SortedFunc(maps.Values(claims), func(a, b Claim) int { return cmp.Or(a.PID-b.PID, cmp.Compare(a.job, b.job)) }), nil
}
