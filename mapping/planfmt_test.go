package mapping_test

import (
	"bytes"
	"encoding/json"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	. "github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/planfmt"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

func TestWriters(t *testing.T) {
	for _, c := range []struct {
		scenario
		write func(io.Writer, *Plan) error
	}{
		{scenario{name: "like hosts fold", hosts: "n[001-510].lab;big;n512.lab", nodes: func(name string) Node {
			if name == "big" {
				return live(name, 4)
			}
			return live(name, 2)
		}, want: `
1026 ranks on 512 hosts, 1 GPU each (visibility own: a rank's GPU is its device 0)
HOST            RANKS              GPUS  CPUS  NICS
n[001-510].lab  0-1019 (2 a host)  0-1   0-31  mlx5_0,mlx5_2
big             1020-1023          0-3   0-31  mlx5_0,mlx5_1,mlx5_2,mlx5_3
n512.lab        1024-1025          0-1   0-31  mlx5_0,mlx5_2
`}, planfmt.WriteSummary},
		{scenario{name: "dealt hosts fold", hosts: "n[1-12] gpus=2", policy: Policy{MapBy: MapByNode, Torch: true}, nodes: offline, want: `
24 ranks on 12 hosts, 1 GPU each (visibility node: a rank sees the job's GPUs on its host)
HOST     RANKS                           GPUS
n[1-12]  0-23 (2 a host, dealt in turn)  0-1
`}, planfmt.WriteSummary},
		{scenario{name: "every rank", hosts: "a:1;b:1 gpus=0 port=2222", nodes: everywhere(2), want: `
2 ranks on 2 hosts, up to 1 GPU each (visibility own: a rank's GPU is its device 0)
RANK  HOST           LOCAL  GPU  CPUS       NUMA  NIC     PCI           UUID
0     a              0      0    0-7,16-23  0-1   mlx5_0  0000:01:00.0  GPU-a-0-x
1     b (port 2222)  0      -    0-31       0-3   -       -             -
`}, planfmt.WriteTable},
		{scenario{name: "JSON", hosts: "a:1;b:1 gpus=0", nodes: everywhere(2), want: `
{"version":1,"gpu_visibility":"own","ranks":[
  {"rank":0,"host":"a","local_rank":0,"cpus":"0-7,16-23","nic":"mlx5_0","gpus":[{"index":0,"uuid":"GPU-a-0-x","pci":"0000:01:00.0"}]},
  {"rank":1,"host":"b","local_rank":0,"cpus":"0-31","nic":"","gpus":[]}
]}
`}, planfmt.WriteJSON},
	} {
		var got strings.Builder
		if err := c.write(&got, c.mustPlace(t)); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(c.want[1:], got.String()); diff != "" {
			t.Errorf("%s:\n%s", c.name, diff)
		}
	}
}

func TestJSONQuotesOddText(t *testing.T) {
	const odd = "é\"\\\x01"
	node := changed(live("a", 1), func(m *topology.Machine) { m.GPUs[0].UUID = odd })
	var text bytes.Buffer
	var got struct{ Ranks []struct{ GPUs []GPU } }
	if err := planfmt.WriteJSON(&text, (scenario{hosts: "a", nodes: only(node)}).mustPlace(t)); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(text.Bytes(), &got); err != nil || got.Ranks[0].GPUs[0].UUID != odd {
		t.Errorf("%v in %s", err, &text)
	}
}
