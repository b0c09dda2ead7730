package agent

import (
	"testing"
	"testing/fstest"
)

func TestRDMABytesAreSummedOverPorts(t *testing.T) {
	adapters := fstest.MapFS{
		"mlx5_0/ports/1/counters/port_xmit_data":    {Data: []byte("100\n")},
		"mlx5_1/ports/1/counters/port_rcv_data":     {Data: []byte("20\n")},
		"mlx5_1/ports/1/counters/port_xmit_packets": {Data: []byte("3\n")},
	}
	if got := countRDMABytes(adapters); got != 480 {
		t.Errorf("got %d", got)
	}
}
