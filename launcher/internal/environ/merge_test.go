package environ

import (
	"slices"
	"testing"
)

// Under srun, an agent's own environment is the launcher's.
func TestInheritedAddressStaysOnTheLaunchingHost(t *testing.T) {
	launchers := []string{"NCCL_SOCKET_IFNAME=ib0", "VLLM_HOST_IP=10.0.0.1"}
	if got := Merge(launchers, launchers, true).Entries(); !slices.Equal(got, launchers) {
		t.Errorf("on the launching host, got %q", got)
	}
	if got := Merge(launchers, launchers, false).Entries(); !slices.Equal(got, launchers[:1]) {
		t.Errorf("on another host, got %q", got)
	}
}
