package environ

import (
	"slices"
	"testing"
)

func TestCopiesAreForCleanContainersWithAnotherFile(t *testing.T) {
	env := Env{}
	env.UseContainerFile("/state/"+ContainerFileName, "")
	for script, want := range map[string]bool{
		"apptainer exec --cleanenv app.sif sum":                     false,
		"apptainer exec --env-file f --cleanenv app.sif sum":        true,
		"/opt/bin/singularity run --env-file=f -eq app":             true,
		"APPTAINER_ENV_FILE=f apptainer exec -C app sum":            true,
		"flags=--containall\napptainer exec --env-file f $flags x":  true,
		`run(["apptainer", "exec", "--env-file", f, "-e", image])`:  true,
		"set -e\napptainer exec --env-file f app.sif train -e 3 -C": false,
		"grep -e --cleanenv --env-file notes":                       false,
	} {
		if got := env.NeedsCopies(script); got != want {
			t.Errorf("%q: got %v", script, got)
		}
	}
}

func TestUsersContainerFileStays(t *testing.T) {
	env := Env{}
	env.Set("APPTAINER_ENV_FILE=/outer/"+ContainerFileName, "SINGULARITY_ENV_FILE=own", "APPTAINER_CLEANENV=1")
	env.UseContainerFile("/state/"+ContainerFileName, "")
	if want := []string{"APPTAINER_CLEANENV=1", "SINGULARITY_ENV_FILE=own"}; !slices.Equal(env.Entries(), want) || !env.NeedsCopies("./app.sif") {
		t.Errorf("got %q, and NeedsCopies is %v", env.Entries(), env.NeedsCopies("./app.sif"))
	}
}

func TestCopiesHaveTheRanksValuesAndNoCode(t *testing.T) {
	env, rank := Env{}, Env{}
	env.Set("APPTAINERENV_CUDA_VISIBLE_DEVICES=0,1", "SINGULARITYENV_GLOO_SOCKET_IFNAME=ib0")
	rank.Set("CUDA_VISIBLE_DEVICES=1", "GLOO_SOCKET_IFNAME=eth0", "OMPI_ARGV=$(date)", "RANK=3")
	always := []string{
		"GORUN_CONTAINER_VARIABLES=CUDA_VISIBLE_DEVICES GLOO_SOCKET_IFNAME OMPI_ARGV RANK",
		"APPTAINERENV_CUDA_VISIBLE_DEVICES=1", "SINGULARITYENV_CUDA_VISIBLE_DEVICES=1",
	}
	for withCopies, want := range map[bool][]string{false: always, true: slices.Concat(always, []string{"APPTAINERENV_RANK=3", "SINGULARITYENV_RANK=3"})} {
		if got := env.ForContainers(rank, Names(rank.Entries()), withCopies); !slices.Equal(got, want) {
			t.Errorf("with copies %v: got %q", withCopies, got)
		}
	}
}
