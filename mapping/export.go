package mapping

import (
	"bufio"
	"encoding/json"
	"io"
	"strconv"

	"github.com/BurntSushi/toml"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

type rankJSON struct {
	Rank      int             `json:"rank"`
	Host      string          `json:"host"`
	Port      int             `json:"port,omitempty"`
	LocalRank int             `json:"local_rank"`
	Program   int             `json:"program,omitempty"`
	CPUs      topology.CPUSet `json:"cpus"`
	NIC       string          `json:"nic"`
	GPUs      []GPU           `json:"gpus"`
}

// WriteJSON writes the plan as one object, with a line for each rank. Later releases may add fields.
func (p *Plan) WriteJSON(w io.Writer) error {
	out := bufio.NewWriter(w)
	out.WriteString(`{"version":1,"gpu_visibility":"` + string(p.Visibility) + `","ranks":[`)
	for rank, r := range p.Ranks {
		host := &p.Hosts[r.Host]
		if r.GPUs == nil {
			r.GPUs = []GPU{}
		}
		line, err := json.Marshal(rankJSON{rank, host.Name, host.Port, r.LocalRank, r.Program, r.CPUs, r.NIC, r.GPUs})
		if err != nil {
			return err
		}
		if rank > 0 {
			out.WriteByte(',')
		}
		out.WriteString("\n  ")
		out.Write(line)
	}
	out.WriteString("\n]}\n")
	return out.Flush()
}

// WriteTOML writes a mapping file that alone reproduces the plan. It names GPUs by index,
// so it still holds when a card is replaced.
func (p *Plan) WriteTOML(w io.Writer) error {
	doc := document{
		Version:  new(fileVersion),
		Size:     new(len(p.Ranks)),
		NoGPU:    !p.HasGPUs(),
		GPUShare: p.sharesGPUs(),
		BindTo:   string(BindNone), // for the ranks that have no cpus below
	}
	if p.Visibility != VisibilityOwn {
		doc.GPUVisibility = p.Visibility
	}
	for _, h := range p.Hosts {
		if len(h.Ranks) == 0 {
			continue
		}
		table := hostTable{Name: h.Name, User: h.User, Port: nonZero(h.Port), Slots: new(len(h.Ranks)), MaxSlots: nonZero(h.MaxSlots)}
		if table.GPUs = nonZero(h.declarable); h.GPUs == hostfile.None {
			table.GPUs = new(0)
		}
		doc.Hosts = append(doc.Hosts, table)
	}
	for rank, r := range p.Ranks {
		host := &p.Hosts[r.Host]
		table := rankTable{Rank: &rank, Host: &host.Name, Port: nonZero(host.Port), NIC: r.NIC}
		if !doc.NoGPU {
			refs := make([]gpuRef, len(r.GPUs))
			for i, g := range r.GPUs {
				refs[i] = gpuRef(strconv.Itoa(g.Index))
			}
			table.GPUs = &refs
		}
		if !r.CPUs.IsEmpty() {
			table.CPUs = &r.CPUs
		}
		doc.Ranks = append(doc.Ranks, table)
	}
	encoder := toml.NewEncoder(w)
	encoder.Indent = ""
	return encoder.Encode(doc)
}

func nonZero(n int) *int {
	if n == 0 {
		return nil
	}
	return &n
}
