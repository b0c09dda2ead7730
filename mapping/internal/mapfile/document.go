package mapfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/BurntSushi/toml"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/textfile"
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

var knownKeys = map[string]string{
	"": "version, size, map_by, oversubscribe, no_gpu, gpu_share, gpus_per_rank, " +
		"gpu_visibility, gpu_ids, bind_to, cpus_per_rank, [[host]] and [[rank]]",
	"host": "name, slots, max_slots, gpus, port, user and gpu_order",
	"rank": "rank, count, step, host, port, gpus, cpus and nic",
}

// decode reads TOML into a Document, and refuses unknown keys and versions.
func decode(text string) (*Document, error) {
	lines, err := textfile.KeyLines(text)
	if err != nil {
		return nil, err
	}
	var doc Document
	meta, err := toml.Decode(text, &doc)
	source := source{text, meta.Keys(), lines}
	switch {
	case doc.Version != nil && (*doc.Version > Version || (err == nil && *doc.Version < 1)):
		return nil, fmt.Errorf("version = %d, but this gorun reads version %d", *doc.Version, Version)
	case err != nil:
		return nil, source.locate(err)
	case len(source.keys) == 0:
		return nil, errors.New("has no [[host]], [[rank]] or setting")
	}
	if unknown := meta.Undecoded(); len(unknown) > 0 {
		key := unknown[0]
		line := source.lineOf(key.String(), 0)
		if table := strings.ToLower(key[0]); len(key) > 1 && table != "" && knownKeys[table] != "" {
			return nil, fmt.Errorf("%sunknown key %.60q in a [[%s]], whose keys are %s", line, key[1], table, knownKeys[table])
		}
		return nil, fmt.Errorf("%sunknown key %.60q; the keys are %s", line, key[0], knownKeys[""])
	}
	for _, key := range source.keys {
		if name := strings.ToLower(key[0]); name != "host" && name != "rank" {
			doc.keys = append(doc.keys, name)
		}
	}
	return &doc, nil
}

// source finds the lines of keys. The TOML library gives none for an unknown key,
// and for a bad value in a [[table]] it gives the line of that key in the last such table.
type source struct {
	text  string
	keys  []toml.Key
	lines []int // parallel to keys, unless a multi-line string has misled KeyLines
}

// lineOf returns "line N: " for a key's first use at or after keys[from], or "" if that is unknown.
func (s source) lineOf(key string, from int) string {
	i := slices.IndexFunc(s.keys[from:], func(k toml.Key) bool { return k.String() == key })
	if i < 0 || len(s.lines) != len(s.keys) {
		return ""
	}
	return fmt.Sprintf("line %d: ", s.lines[from+i])
}

var (
	badValue = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^toml: line \d+ \(last key "((host|rank)\.\w+)"\): (.*)`)
	})
	notTables = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^toml: (line \d+) \(last key "(host|rank)"\): incompatible types`)
	})
)

// locate returns the library's error, with the right line.
func (s source) locate(err error) error {
	if parts := notTables().FindStringSubmatch(err.Error()); parts != nil {
		return fmt.Errorf("%s: start each %s with [[%[2]s]], in double brackets", parts[1], parts[2])
	}
	var tables struct{ Host, Rank []toml.Primitive }
	if parts := badValue().FindStringSubmatch(err.Error()); parts != nil && len(s.keys) > 0 {
		key, table, cause := parts[1], parts[2], parts[3]
		if strings.HasSuffix(cause, "destination has type slice") {
			cause = "want a list, such as [0]"
		}
		meta, _ := toml.Decode(s.text, &tables) // a failure leaves no tables to try
		bad := slices.IndexFunc(tables.Host, func(t toml.Primitive) bool { return meta.PrimitiveDecode(t, new(HostTable)) != nil })
		if table == "rank" {
			bad = slices.IndexFunc(tables.Rank, func(t toml.Primitive) bool { return meta.PrimitiveDecode(t, new(RankTable)) != nil })
		}
		for i, k := range s.keys {
			if len(k) == 1 && k[0] == table {
				bad--
				if bad == -1 {
					return fmt.Errorf("%s%s: %s", s.lineOf(key, i), key, cause)
				}
			}
		}
	}
	return errors.New(strings.TrimPrefix(err.Error(), "toml: "))
}
