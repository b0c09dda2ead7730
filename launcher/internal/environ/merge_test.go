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

func TestOnlyPortableVariablesAreForwarded(t *testing.T) {
	got := Forwarded([]string{"PATH=/bin", "HOME=/h", "SSH_AUTH_SOCK=s", "CUDA_VISIBLE_DEVICES=0", "RANK=3", "RANKS=4"})
	if want := []string{"PATH=/bin", "RANKS=4"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestUnsetKeepsWhatTheUserGaveByName(t *testing.T) {
	got := Unset([]string{"A_X=1", "A_Y=2", "AB=3"}, []string{"A_*"}, []string{"A_Y=2"})
	if want := []string{"A_Y=2", "AB=3"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestOuterLaunchersVariablesAreProcessBound(t *testing.T) {
	for name, want := range map[string]bool{
		"PMI_FD": true, "PMIX_SERVER_URI41": true, "OMPI_COMM_WORLD_RANK": true, "OMPI_MCA_ess": true, "TORCHELASTIC_RUN_ID": true,
		"PMIX_MCA_gds": false, "PMIX_INSTALL_PREFIX": false, "OMPI_MCA_btl": false, "PATH": false, "PMIDI": false,
	} {
		if got := isProcessBound(name); got != want {
			t.Errorf("isProcessBound(%s) = %v", name, got)
		}
	}
}
