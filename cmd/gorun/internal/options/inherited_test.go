package options

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestInheritedSettingRefusesOnlyWhatItAffects(t *testing.T) {
	cli := &CLI{Main: testCLI.Main, Subcommands: []Command{{Name: "gpus", Shared: HostFlags}, {Name: "topo", Shared: HostFlags | PlacementFlags}}}
	const (
		local, localhost, rehearsal, remote = "-n 1 app", "-H localhost app", "--launcher local -H a app", "-H localhost,a app"
		gpus, remoteGPUs, topo, topoOfPlan  = "gpus", "gpus -H a", "topo", "topo -n 2"
	)
	forLogins, forRanks := []string{remote, remoteGPUs}, []string{local, localhost, rehearsal, remote, topoOfPlan}
	for variable, refused := range map[string][]string{
		"OMPI_MCA_plm=isolated":                                forLogins,
		"OMPI_MCA_orte_launch_agent=apptainer exec x orted":    forLogins,
		"OMPI_MCA_plm_slurm_warning=0":                         nil,
		"HYDRA_LAUNCHER_EXEC=/opt/login":                       forLogins,
		"OMPI_MCA_orte_fork_agent=wrap":                        forRanks,
		"OMPI_MCA_rmaps_base_mapping_policy=dist":              forRanks,
		"OMPI_MCA_rmaps_base_oversubscribe=maybe":              forRanks,
		"OMPI_MCA_rmaps_base_oversubscribe=yes":                nil,
		"PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe": nil,
		"OMPI_MCA_plm_rsh_agent=false":                         nil,
		"OMPI_MCA_ess_singleton_isolated=1":                    nil,
		"OMPI_MCA_btl_vader_single_copy_mechanism=none":        nil,
		"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1":                     nil,
		"PMIX_MCA_gds=hash":                                    nil,
	} {
		t.Run(variable, func(t *testing.T) {
			name, value, _ := strings.Cut(variable, "=")
			t.Setenv(name, value)
			for _, line := range []string{local, localhost, rehearsal, remote, gpus, remoteGPUs, topo, topoOfPlan} {
				inv, err := cli.Parse(strings.Fields(line))
				switch {
				case slices.Contains(refused, line):
					if err == nil || !strings.Contains(err.Error(), "--ignore-setting") {
						t.Errorf("%s: got %v, want a refusal", line, err)
					}
				case err != nil || len(inv.Warnings) > 0:
					t.Errorf("%s: got %v and %v, want no word", line, err, inv.Warnings)
				}
			}
		})
	}
}

func TestInstallationsParameterFile(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"bin/mpirun": "",
		"hosts":      "a slots=2\n",
		"etc/openmpi-mca-params.conf": "orte_default_hostfile = " + dir + "/hosts\norte_tag_output = 1\n" +
			"hwloc_base_binding_policy = core\nrmaps_base_mapping_policy = dist\n",
		"etc/openmpi-default-hostfile": "# the cluster\nb\n",
		".openmpi/mca-params.conf":     "orte_tag_output = 0\n",
	} {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o700)); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("PATH", dir+"/bin")
	t.Setenv("HOME", dir)
	t.Setenv("OPAL_PREFIX", "")
	job := jobOf(t, "app")
	if hosts := job.Placement.Hosts; len(hosts) != 1 || hosts[0].Name != "a" {
		t.Errorf("got hosts %v, want those of the default hostfile", hosts)
	}
	if job.TagOutput || job.Placement.Policy.BindTo != "" {
		t.Errorf("the file overrides the user's, or gorun's binding: %+v", job)
	}
	if hosts := jobOf(t, "-mca mca_base_param_files /dev/null app").Placement.Hosts; hosts != nil {
		t.Errorf("got hosts %v from a file that is replaced", hosts)
	}
	if err := os.Remove(dir + "/etc/openmpi-mca-params.conf"); err != nil {
		t.Fatal(err)
	}
	if hosts := jobOf(t, "app").Placement.Hosts; len(hosts) != 1 || hosts[0].Name != "b" {
		t.Errorf("got hosts %v, want those of openmpi-default-hostfile", hosts)
	}
}
