package environ

import (
	"slices"
	"testing"
)

func TestCleanContainersAreRecognised(t *testing.T) {
	for script, want := range map[string]Isolation{
		"apptainer exec --cleanenv app.sif sum -C":                 OwnEnvironment,
		"/opt/bin/singularity run -eq app":                         OwnEnvironment,
		"apptainer exec -C app sum":                                OwnSharedMemory,
		"flags=--containall\napptainer exec $flags app sum":        OwnSharedMemory,
		"set -e\napptainer exec --nv --env A=e app.sif train -e 3": NotIsolated,
		"grep -e --cleanenv notes":                                 NotIsolated,
	} {
		if got := (Env{}).ContainerIsolation(script); got != want {
			t.Errorf("%q: got %v", script, got)
		}
	}
	env := Env{}
	env.Set("APPTAINER_CLEANENV=1")
	if env.ContainerIsolation("./app.sif") != OwnEnvironment {
		t.Error("APPTAINER_CLEANENV is overlooked")
	}
}

func TestContainerGetsRanksVariablesAndNoCode(t *testing.T) {
	env := Env{}
	env.Set("APPTAINERENV_CUDA_VISIBLE_DEVICES=0,1", "SINGULARITYENV_GLOO_SOCKET_IFNAME=ib0")
	got := env.ForContainer(OwnEnvironment, []string{"CUDA_VISIBLE_DEVICES=1", "GLOO_SOCKET_IFNAME=eth0", "OMPI_ARGV=$(date)"})
	if want := []string{"APPTAINERENV_CUDA_VISIBLE_DEVICES=1", "SINGULARITYENV_CUDA_VISIBLE_DEVICES=1"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
