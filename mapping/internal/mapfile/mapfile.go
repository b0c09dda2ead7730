// Package mapfile reads and writes mapping files, which are TOML, and reads Open MPI's rankfiles.
// It checks their syntax and their limits. What their settings mean is up to package mapping.
package mapfile

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/mapping/internal/corelist"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// MaxRanks is the size of the largest job.
const MaxRanks = 1_000_000

// A File is the contents of a mapping file or a rankfile.
type File struct {
	Name       string
	IsRankfile bool
	Size       int // the number of ranks, or 0 if the file does not say
	Settings   Settings
	Keys       []string // the keys at its top level, other than host and rank
	Hosts      []HostEntry
	HostCount  int   // the number of names in all of Hosts
	Pins       []Pin // sorted by rank

	GPUsPerRank, CPUsPerRank int // as in Settings, or 0 if the file does not say
}

// A HostEntry is a [[host]]. Its Name is a pattern such as "n[1-4]", and Names are the hosts that the pattern stands for.
type HostEntry struct {
	hostfile.Host
	Names    []string
	GPUOrder []GPURef
}

// A Pin is one rank of a [[rank]], or a line of a rankfile.
type Pin struct {
	Rank     int
	HostName string
	Relative bool // HostName is +nK, which means the K-th of the job's hosts
	Port     int
	GPUs     *[]GPURef // nil leaves them to be chosen, and an empty list means no GPU
	CPUs     *topology.CPUSet
	Cores    []corelist.Range // a rankfile's way to give the CPUs
	NIC      string
	Origin   string // the file, for messages
}

// NamesHost reports whether the pin gives its host by name.
func (p Pin) NamesHost() bool { return p.HostName != "" && !p.Relative }

// BindsCPUs reports whether the pin gives the rank's CPUs.
func (p Pin) BindsCPUs() bool { return p.CPUs != nil || p.Cores != nil }

// A GPURef is how a file names a GPU: by index, or by a UUID or the start of one.
type GPURef string

// UnmarshalText reads an index or a UUID.
func (r *GPURef) UnmarshalText(text []byte) error {
	*r = GPURef(strings.TrimSpace(string(text)))
	if index, err := strconv.Atoi(string(*r)); err == nil && index >= 0 {
		*r = GPURef(strconv.Itoa(index))
		return nil
	}
	if kind, rest, _ := strings.Cut(strings.ToUpper(string(*r)), "-"); rest == "" || (kind != "GPU" && kind != "MIG") {
		return fmt.Errorf(`%.60q is not a GPU's index, or a UUID such as "GPU-8f6b…"`, text)
	}
	return nil
}

// MarshalTOML writes an index, which is all that a plan's file holds, as a number.
func (r GPURef) MarshalTOML() ([]byte, error) { return []byte(r), nil }

func (f *File) sortPins() error {
	slices.SortFunc(f.Pins, func(a, b Pin) int { return cmp.Compare(a.Rank, b.Rank) })
	for i := 1; i < len(f.Pins); i++ {
		if f.Pins[i].Rank == f.Pins[i-1].Rank {
			return fmt.Errorf("rank %d is pinned twice", f.Pins[i].Rank)
		}
	}
	return nil
}
