package hostnet

import (
	"fmt"
	"io/fs"
	"testing"
	"testing/fstest"
)

func TestOnlyUsableRDMAPortsAreListed(t *testing.T) {
	root := fstest.MapFS{}
	for name, text := range map[string]string{
		"sys/class/infiniband_verbs/uverbs0/ibdev":  "mlx4_0\n",
		"sys/class/infiniband/mlx4_0/ports/1/state": "1: DOWN\n",
		"sys/class/infiniband/mlx4_0/ports/2/state": "4: ACTIVE\n",
		"dev/infiniband/uverbs0":                    "",
		// This one has a cable but no subnet manager.
		"sys/class/infiniband_verbs/uverbs1/ibdev":  "mlx5_1\n",
		"sys/class/infiniband/mlx5_1/ports/1/state": "2: INIT\n",
		"dev/infiniband/uverbs1":                    "",
		// This one was not given to the container.
		"sys/class/infiniband_verbs/uverbs2/ibdev":  "mlx5_2\n",
		"sys/class/infiniband/mlx5_2/ports/1/state": "4: ACTIVE\n",
		// This one is AWS's EFA, whatever its name.
		"sys/class/infiniband_verbs/uverbs3/ibdev":    "rdmap0s6\n",
		"sys/class/infiniband/rdmap0s6/ports/1/state": "4: ACTIVE\n",
		"dev/infiniband/uverbs3":                      "",
	} {
		root[name] = &fstest.MapFile{Data: []byte(text)}
	}
	for device, driver := range map[string]string{"mlx4_0": "mlx4_core", "rdmap0s6": "efa"} {
		root["sys/class/infiniband/"+device+"/device/driver"] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("../../../bus/pci/drivers/" + driver)}
	}
	if got := fmt.Sprint(activeRDMAPorts(root)); got != "[mlx4_0:2]" {
		t.Errorf("got %s", got)
	}
}
