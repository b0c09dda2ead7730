package schedgpus

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

func read(t *testing.T, text string) (List, error) {
	path, nodes := filepath.Join(t.TempDir(), "gpus"), filepath.Join(t.TempDir(), "nodes")
	if err := errors.Join(os.WriteFile(path, []byte(text), 0o600), os.WriteFile(nodes, []byte("a\nmy-gpu-node\n"), 0o600)); err != nil {
		t.Fatal(err)
	}
	return Read(func(name string) string { return map[string]string{"PBS_GPUFILE": path, "PBS_NODEFILE": nodes}[name] })
}

func TestNarrow(t *testing.T) {
	type env = map[string]string
	const unset = "unset"
	for _, c := range []struct {
		name, file string
		env        env
		cards      int
		want       string
	}{
		{"another node's card", "a-gpu0\nmy-gpu-node.test-gpu4\r\n", nil, 8, "GPU-e4f"},
		{"no card on this node", "a-gpu0\n", nil, 8, ""},
		{"a job without GPUs", "", nil, 8, unset},
		{"confined by a cgroup", "my-gpu-node-gpu4\n", nil, 1, unset},
		{"narrowed by the script", "my-gpu-node-gpu4\nmy-gpu-node-gpu5", env{visible: "0,GPU-e5"}, 8, "GPU-e5f"},
		{"Grid Engine's numbers", "", env{"SGE_HGR_gpu": "gpu2 3"}, 4, "GPU-e2f,GPU-e3f"},
		{"Grid Engine's UUIDs", "", env{"SGE_HGR_GPU": "GPU-e1f"}, 4, "GPU-e1f"},
		{"Grid Engine's amount", "", env{"SGE_HGR_gpu": "1.000000"}, 4, unset},
		{"translated by the site", "", env{"SGE_HGR_gpu": "1", visible: "0"}, 4, "0"},
	} {
		list, err := read(t, c.file)
		if err != nil {
			t.Fatal(err)
		}
		machine := &topology.Machine{Name: "my-gpu-node"}
		for i := range c.cards {
			machine.GPUs = append(machine.GPUs, topology.GPU{Ordinal: i, UUID: fmt.Sprint("GPU-e", i, "f")})
		}
		got, isSet := list.Narrow(c.env, machine, "localhost")[visible]
		if !isSet {
			got = unset
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestUnreadableLineIsNamed(t *testing.T) {
	if _, err := read(t, "a-gpu0\nb-gpu\n"); err == nil || !strings.Contains(err.Error(), `"b-gpu"; want HOST-gpuN`) {
		t.Errorf("got %v", err)
	}
}
