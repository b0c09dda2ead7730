package hostnet

import (
	"io/fs"
	"os"
	"path"
	"strings"
)

// An RDMAPort is one port of an RDMA device.
type RDMAPort struct{ Device, Number string }

// String returns the port's name as UCX writes it.
func (p RDMAPort) String() string { return p.Device + ":" + p.Number }

// ActiveRDMAPorts returns the ports that are active, and whose device this process can see.
//
// It leaves out AWS's EFA. The library sleeps until UCX signals an event, and no transport of UCX can signal one on EFA, so
// every connection there would fail.
func ActiveRDMAPorts() []RDMAPort { return activeRDMAPorts(os.DirFS("/")) }

func activeRDMAPorts(root fs.FS) (ports []RDMAPort) {
	owners, _ := fs.Glob(root, "sys/class/infiniband_verbs/uverbs*/ibdev") // the pattern is well formed
	for _, owner := range owners {
		// A container sees all of its host's devices in sysfs, and has nodes only for those that it was given.
		if _, err := fs.Stat(root, "dev/infiniband/"+path.Base(path.Dir(owner))); err != nil {
			continue
		}
		name, _ := fs.ReadFile(root, owner)
		device := strings.TrimSpace(string(name))
		if driver, _ := fs.ReadLink(root, "sys/class/infiniband/"+device+"/device/driver"); path.Base(driver) == "efa" {
			continue
		}
		states, _ := fs.Glob(root, "sys/class/infiniband/"+device+"/ports/*/state")
		for _, file := range states {
			if state, _ := fs.ReadFile(root, file); strings.HasSuffix(strings.TrimSpace(string(state)), ": ACTIVE") {
				ports = append(ports, RDMAPort{device, path.Base(path.Dir(file))})
			}
		}
	}
	return ports
}
