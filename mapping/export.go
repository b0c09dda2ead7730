package mapping

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/BurntSushi/toml"

	"github.com/gorun-hpc/gorun/hostfile"
)

// WriteJSON writes the plan as one object, with a line for each rank. Later releases may add fields.
func (p *Plan) WriteJSON(w io.Writer) error {
	// Reflection would take longer over a million ranks than planning them does.
	out := bufio.NewWriterSize(w, outputBuffer)
	line := appendText([]byte(`{"version":1`), `,"gpu_visibility":`, string(p.Visibility))
	line = append(line, `,"ranks":[`...)
	for rank := range p.Ranks {
		if _, err := out.Write(p.appendRankJSON(line, rank)); err != nil {
			return err
		}
		line = append(out.AvailableBuffer(), ',')
	}
	fmt.Fprint(out, "\n]}\n")
	return out.Flush()
}

func (p *Plan) appendRankJSON(b []byte, rank int) []byte {
	r := &p.Ranks[rank]
	host := &p.Hosts[r.Host]
	b = appendNumber(b, "\n  "+`{"rank":`, rank)
	b = appendText(b, `,"host":`, host.Name)
	if host.Port != 0 {
		b = appendNumber(b, `,"port":`, host.Port)
	}
	b = appendNumber(b, `,"local_rank":`, r.LocalRank)
	if r.Program != 0 {
		b = appendNumber(b, `,"program":`, r.Program)
	}
	b = appendText(b, `,"cpus":`, r.CPUs.String())
	b = appendText(b, `,"nic":`, r.NIC)
	b = append(b, `,"gpus":[`...)
	for i, g := range r.GPUs {
		if i > 0 {
			b = append(b, ',')
		}
		b = appendNumber(b, `{"index":`, g.Index)
		b = appendText(b, `,"uuid":`, g.UUID)
		b = append(appendText(b, `,"pci":`, g.PCI), '}')
	}
	return append(b, "]}"...)
}

func appendNumber(b []byte, key string, n int) []byte {
	return strconv.AppendInt(append(b, key...), int64(n), 10)
}

func appendText(b []byte, key, text string) []byte {
	b = append(b, key...)
	if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }) {
		quoted, _ := json.Marshal(text) // a string always encodes
		return append(b, quoted...)
	}
	return append(append(append(b, '"'), text...), '"')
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
				refs[i] = gpuRef(g.indexText())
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
