package wronggpu

import (
	"os"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/agent/sharing"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping/topology"
	"github.com/gorun-hpc/gorun/mapping/topology/nvml"
)

// firstPIDNamespace is the name that the kernel always gives to the host's own PID namespace.
const firstPIDNamespace = "pid:[4026531836]"

// thisHost takes the agent's descendants for the attempt's processes. An agent that has left any behind runs no further attempt.
type thisHost struct{ share *sharing.Share }

func (h thisHost) claims() []wire.OtherClaim { return h.share.OtherClaims() }

func (thisHost) use(gpu topology.GPU) (nvml.SplitUse, bool) {
	return nvml.ReadSplitUse(gpu, func(pid int) bool { return descends(pid, os.Getpid()) })
}

func (thisHost) isRelated(pid int) bool {
	return descends(pid, os.Getpid()) || descends(os.Getpid(), pid)
}

func descends(pid, ancestor int) bool {
	_, found := proctree.ChildAbove(pid, ancestor)
	return found
}

func (thisHost) isReallyOwn(use nvml.SplitUse) bool {
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	return namespace == firstPIDNamespace || hasLocalIDs(use)
}

// hasLocalIDs reports whether the driver's process ids are those of this PID namespace. Some drivers give a container the
// host's ids, and a stranger's may then equal that of a descendant. So the holder's work must show apart from the job's
// process, every listed process must exist here, and the job's must have mapped the driver's device, as CUDA does.
func hasLocalIDs(use nvml.SplitUse) bool {
	isUnseen := func(p topology.Process) bool { return p.PID != 0 && p.Name == "" }
	isDriver := func(path string) bool { return strings.HasSuffix(path, "/nvidiactl") }
	return use.Others.Busy && !slices.ContainsFunc(use.Others.Processes, isUnseen) &&
		slices.ContainsFunc(proctree.Process{PID: use.Own[0].PID}.MappedFiles(), isDriver)
}
