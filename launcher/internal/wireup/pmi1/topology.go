package pmi1

import (
	"errors"
	"path/filepath"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/wireup/mpi"
)

// topologyKey is how MPICH asks for a file that describes the machine. Without one, every rank explores it for itself.
const topologyKey = "PMI_hwloc_xmlfile"

// writeTopology has the ranks' own hwloc describe the machine, and returns the file's path.
// It only saves time, so any failure returns "".
func writeTopology(agent mpi.Agent) string {
	path := mpi.MappedLibrary(agent.Processes(), "libhwloc.so")
	if path == "" {
		return ""
	}
	library, err := mpi.OpenLibrary(path)
	if err != nil {
		return ""
	}
	var (
		create   func(topology *uintptr) int32
		filterIO func(topology uintptr, filter int32) int32
		load     func(topology uintptr) int32
		export   func(topology uintptr, path string, flags uintptr) int32
		destroy  func(topology uintptr)
	)
	dir, err := agent.TempDir()
	err = errors.Join(err,
		library.Bind("hwloc_topology_init", &create),
		library.Bind("hwloc_topology_set_io_types_filter", &filterIO), // new in version 2, as are export's flags
		library.Bind("hwloc_topology_load", &load),
		library.Bind("hwloc_topology_export_xml", &export),
		library.Bind("hwloc_topology_destroy", &destroy),
	)
	file := filepath.Join(dir, "topology.xml")
	var topology uintptr
	if err != nil || strings.ContainsAny(file, " \t\n\\") || len(file) > maxSupplied || create(&topology) != 0 {
		return ""
	}
	defer destroy(topology)
	const keepAll = 0
	if filterIO(topology, keepAll) != 0 || load(topology) != 0 || export(topology, file, 0) != 0 {
		return ""
	}
	return file
}
