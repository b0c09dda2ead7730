package mapfile

import (
	"bytes"
	"fmt"
	"io"

	"github.com/BurntSushi/toml"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// Version is the newest format of mapping file.
const Version = 1

// A Document is the TOML form of a mapping file.
type Document struct {
	Version *int `toml:"version"`
	Size    *int `toml:"size"`
	Settings
	Hosts []HostTable `toml:"host"`
	Ranks []RankTable `toml:"rank"`

	keys []string // as in File
}

// Settings are the keys of a mapping file that stand for flags.
type Settings struct {
	MapBy         string `toml:"map_by,omitempty"`
	Oversubscribe bool   `toml:"oversubscribe,omitempty"`
	NoGPU         bool   `toml:"no_gpu,omitempty"`
	GPUShare      bool   `toml:"gpu_share,omitempty"`
	GPUsPerRank   *int   `toml:"gpus_per_rank"`
	GPUVisibility string `toml:"gpu_visibility,omitempty"`
	GPUIDs        string `toml:"gpu_ids,omitempty"`
	BindTo        string `toml:"bind_to,omitempty"`
	CPUsPerRank   *int   `toml:"cpus_per_rank"`
}

// A HostTable is a [[host]].
type HostTable struct {
	Name     string   `toml:"name"`
	User     string   `toml:"user,omitempty"`
	Port     *int     `toml:"port"`
	Slots    *int     `toml:"slots"`
	MaxSlots *int     `toml:"max_slots"`
	GPUs     *int     `toml:"gpus"`
	GPUOrder []GPURef `toml:"gpu_order"`
}

// A RankTable is a [[rank]].
type RankTable struct {
	Rank  *int             `toml:"rank"`
	Count *int             `toml:"count"`
	Step  *int             `toml:"step"`
	Host  *string          `toml:"host"`
	Port  *int             `toml:"port"`
	GPUs  *[]GPURef        `toml:"gpus"`
	CPUs  *topology.CPUSet `toml:"cpus"`
	NIC   string           `toml:"nic,omitempty"`
}

// ErrTooLarge says that a plan's mapping file would be larger than [Parse] accepts.
var ErrTooLarge = fmt.Errorf("the plan is too irregular to fit the limit of %d MiB for a mapping file; "+
	"keep its hostfile and flags, or use --format json", hostfile.MaxFileSize>>20)

// Write writes the document as TOML. If that would be too large, it writes nothing and returns [ErrTooLarge].
func (d *Document) Write(w io.Writer) error {
	var file boundedFile
	encoder := toml.NewEncoder(&file)
	encoder.Indent = ""
	if err := encoder.Encode(d); err != nil {
		return err
	}
	_, err := file.text.WriteTo(w)
	return err
}

// A boundedFile holds no more than Parse accepts.
type boundedFile struct{ text bytes.Buffer }

func (f *boundedFile) Write(b []byte) (int, error) {
	if f.text.Len()+len(b) > hostfile.MaxFileSize {
		return 0, ErrTooLarge
	}
	return f.text.Write(b)
}
