package monitor

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/health"
)

// portCounters are the counters of an InfiniBand or RoCE port that are judged, with how much each must grow in an
// attempt. A healthy link has a symbol error or a recovery now and then.
var portCounters = []struct {
	name  string
	least uint64
	kind  health.Kind
}{
	{"link_downed", 1, health.PortWentDown},
	{"local_link_integrity_errors", 1, health.PortErrors},
	{"excessive_buffer_overrun_errors", 1, health.PortErrors},
	{"link_error_recovery", 5, health.PortErrors},
	{"symbol_error", 120, health.PortErrors},
}

// ports is the source of findings about the RDMA ports that were active at the start. One that was down then may be
// uncabled, or a virtual function.
type ports struct{ counters []counter }

// A counter is a file that could be read at the start. No other is tried again, as each try may add to the kernel's log.
type counter struct {
	port, path string
	row        int     // in portCounters
	base       *uint64 // its value at the start, or when it was last reported or cleared
}

func (p *ports) begin() {
	sysfs := cmp.Or(os.Getenv("SYSFS_PATH"), "/sys") // as for libibverbs
	devices, _ := os.ReadDir(filepath.Join(sysfs, "class/infiniband"))
	for _, device := range devices {
		dir := filepath.Join(sysfs, "class/infiniband", device.Name(), "ports")
		numbers, _ := os.ReadDir(dir)
		for _, number := range numbers {
			p.add(device.Name()+":"+number.Name(), filepath.Join(dir, number.Name()))
		}
	}
}

func (p *ports) add(port, dir string) {
	if !strings.HasSuffix(fileText(filepath.Join(dir, "state")), ": ACTIVE") {
		return
	}
	for row, c := range portCounters {
		path := filepath.Join(dir, "counters", c.name)
		if first := readCounter(path); first != nil {
			p.counters = append(p.counters, counter{port, path, row, first})
		}
	}
}

func (p *ports) look(depth depth) (findings []health.Finding) {
	for i, c := range p.counters {
		row := portCounters[c.row]
		if depth == quick || depth == routine && row.kind != health.PortWentDown { // each reading asks the card's firmware
			continue
		}
		now := readCounter(c.path)
		grown := growth(c.base, now)
		if grown >= row.least || now != nil && *now < *c.base {
			p.counters[i].base = now
		}
		if grown >= row.least {
			f := health.New(row.kind, fmt.Sprintf("%s grew by %d", row.name, grown))
			f.Port = c.port
			findings = append(findings, f)
		}
	}
	return findings
}

func (p *ports) silence() []health.Finding { return nil }

func (p *ports) end() {}

// readCounter returns nil for a file that cannot be read, or that holds something like "N/A (no PMA)".
func readCounter(path string) *uint64 {
	value, err := strconv.ParseUint(fileText(path), 10, 64)
	if err != nil {
		return nil
	}
	return &value
}

func fileText(path string) string {
	content, _ := os.ReadFile(path)
	return strings.TrimSpace(string(content))
}
