package topology

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// jsonVersion is raised only when an older reader would misread a file. Adding a field does not raise it.
const jsonVersion = 1

// machineJSON is the stored form. The counts, switch groups and ring are for other programs, and are not read back.
type machineJSON struct {
	Version      int     `json:"version"`
	Name         string  `json:"name,omitempty"`
	Packages     int     `json:"packages"`
	NUMANodes    int     `json:"numa_nodes"`
	Cores        int     `json:"cores"`
	PUs          int     `json:"pus"`
	CPUs         CPUSet  `json:"cpus"`
	SwitchGroups [][]int `json:"switch_groups"`
	Ring         []int   `json:"ring"`

	DriverVersion string   `json:"driver_version,omitempty"`
	DriverFault   string   `json:"driver_fault,omitempty"`
	UseUnknown    string   `json:"use_unknown,omitempty"`
	GPUs          []GPU    `json:"gpus"`
	NICs          []NIC    `json:"nics"`
	NVSwitches    []Device `json:"nvswitches,omitempty"`
	Unclassified  []Device `json:"unclassified,omitempty"`
	Bridges       []Bridge `json:"bridges,omitempty"`

	Layout struct {
		Packages  []Package  `json:"packages,omitempty"`
		NUMANodes []NUMANode `json:"numa_nodes,omitempty"`
		Caches    []Cache    `json:"caches,omitempty"`
		Cores     []Core     `json:"cores,omitempty"`
	} `json:"layout"`
}

// MarshalJSON returns the versioned form that Load and UnmarshalJSON read.
func (m Machine) MarshalJSON() ([]byte, error) {
	j := machineJSON{
		Version: jsonVersion, Name: m.Name,
		Packages: len(m.Packages), NUMANodes: len(m.NUMANodes), Cores: len(m.Cores), PUs: m.CPUs.Len(), CPUs: m.CPUs,
		SwitchGroups: m.SwitchGroups(), Ring: []int{},
		DriverVersion: m.DriverVersion, DriverFault: m.DriverFault, UseUnknown: m.UseUnknown,
		GPUs: append([]GPU{}, m.GPUs...), NICs: append([]NIC{}, m.NICs...),
		NVSwitches: m.NVSwitches, Unclassified: m.Unclassified, Bridges: m.Bridges,
	}
	j.Layout.Packages, j.Layout.NUMANodes, j.Layout.Caches, j.Layout.Cores = m.Packages, m.NUMANodes, m.Caches, m.Cores
	if gpus := m.UsableGPUs(); len(gpus) > 0 {
		router, err := NewRouter(&m, gpus)
		if err != nil {
			return nil, err
		}
		for _, rank := range router.ring {
			j.Ring = append(j.Ring, gpus[rank])
		}
	}
	return json.Marshal(j)
}

// UnmarshalJSON reads what MarshalJSON wrote, in this release or an earlier one.
func (m *Machine) UnmarshalJSON(data []byte) error {
	if bytes.Count(data, []byte("{")) > maxElements {
		return fmt.Errorf("more than the limit of %d objects", maxElements)
	}
	if bytes.Count(data, []byte(",")) > maxValues {
		return fmt.Errorf("more than the limit of %d values", maxValues)
	}
	var j machineJSON
	err := json.Unmarshal(data, &j)
	switch {
	case j.Version > jsonVersion:
		return fmt.Errorf("topology version %d is newer than this gorun, which reads up to %d: upgrade gorun", j.Version, jsonVersion)
	case err != nil:
		return err
	case j.Version < 1:
		return errors.New(`no "version": this is not what "gorun topo --format json" writes`)
	}
	read := Machine{
		Name: j.Name, CPUs: j.CPUs,
		Packages: j.Layout.Packages, NUMANodes: j.Layout.NUMANodes, Caches: j.Layout.Caches, Cores: j.Layout.Cores,
		Bridges: j.Bridges, NVSwitches: j.NVSwitches, Unclassified: j.Unclassified,
		GPUs: append([]GPU(nil), j.GPUs...), NICs: append([]NIC(nil), j.NICs...),
		DriverVersion: j.DriverVersion, DriverFault: j.DriverFault, UseUnknown: j.UseUnknown,
	}
	if err := read.check(); err != nil {
		return err
	}
	read.forgetScrubbedUUIDs()
	for i := range read.GPUs { // a GPU may have been deleted from the file by hand
		read.GPUs[i].Index = i
	}
	*m = read
	return nil
}
