package planfmt

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/mapping"
)

// WriteJSON writes the plan as one object, with a line for each rank. Later releases may add fields.
func WriteJSON(w io.Writer, p *mapping.Plan) error {
	// The JSON is built by hand, because encoding/json would take longer over a million ranks than planning them does.
	out := bufio.NewWriterSize(w, outputBuffer)
	line := appendText([]byte(`{"version":1`), `,"gpu_visibility":`, string(p.Visibility))
	line = append(line, `,"ranks":[`...)
	for rank := range p.Ranks {
		if _, err := out.Write(appendRankJSON(p, line, rank)); err != nil {
			return err
		}
		line = append(out.AvailableBuffer(), ',')
	}
	fmt.Fprint(out, "\n]")
	if list := inUse(p); len(list) > 0 {
		encoded, _ := json.Marshal(list) // plain fields always encode
		fmt.Fprintf(out, `,"in_use":%s`, encoded)
	}
	fmt.Fprintln(out, "}")
	return out.Flush()
}

func appendRankJSON(p *mapping.Plan, b []byte, rank int) []byte {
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

// appendNumber and appendText append a field. key is literal JSON, with its quotes, its colon and any punctuation before it.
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
