package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// giveGPUs makes NVML report counts[i] cards on the i-th host, and no driver on the head.
func (s *site) giveGPUs(counts ...int) {
	machines := map[string]fakenvml.Host{}
	for i, count := range counts {
		machines[s.Hosts[i]] = fakenvml.WithGPUs(count)
	}
	s.giveHosts(machines)
}

// showGPU is a rank's script whose lines cards predicts.
const showGPU = `echo "$(hostname) $CUDA_VISIBLE_DEVICES"`

func cards(host string, indexes ...int) []string {
	var lines []string
	for _, i := range indexes {
		lines = append(lines, host+" "+fakenvml.UUID(host, i))
	}
	return lines
}

func TestFortyRanksOnSevenUnevenHosts(t *testing.T) {
	counts := []int{8, 8, 4, 4, 4, 4, 8}
	var hosts, everyCard []string
	var slots, bare, toml string
	for i, count := range counts {
		host := fmt.Sprintf("node%d.cluster.test", 2061+i)
		hosts = append(hosts, host)
		everyCard = append(everyCard, cards(host, []int{0, 1, 2, 3, 4, 5, 6, 7}[:count]...)...)
		slots += fmt.Sprintf("%s slots=%d\n", host, count)
		bare += host + "\n"
		toml += fmt.Sprintf("[[host]]\nname = %q\nslots = %d\n", host, count)
	}
	s := newSite(t, hosts...)
	s.giveGPUs(counts...)
	allreduce := testenv.Build(t, "examples/allreduce")
	for name, flags := range map[string][]string{
		"by slot":    {"--hostfile", s.write("slots.txt", slots)},
		"by node":    {"--hostfile", s.write("slots.txt", slots), "--map-by", "node"},
		"bare names": {"--hostfile", s.write("bare.txt", bare)},
		"TOML":       {"--mapping", s.write("mapping.toml", toml)},
	} {
		t.Run(name, func(t *testing.T) {
			// The example fails unless its sum is right.
			s.in(t).run(slices.Concat(flags, []string{"-n", "40", "sh", "-c", showGPU + `; exec "$0" >&2`, allreduce})...).
				exits(0, "node206").prints(everyCard...)
		})
	}
	s.run("-H", hosts[2]+":5", "-n", "5", "echo", "started").exits(2, hosts[2], "5 ranks", "has 4", "--gpu-share", "--no-gpu").prints()
	s.WantIdle(t)
}
