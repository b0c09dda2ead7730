package wireup

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup/mpi"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// An idleAgent serves a job that uses no MPI. Any other call to it is a crash.
type idleAgent struct {
	mpi.Agent
	dir string
}

func (a idleAgent) SharedMemoryPath() string { return filepath.Join(a.dir, "segments") }
func (a idleAgent) Send([]byte)              { panic("a job without MPI sent a message") }

func TestVariables(t *testing.T) {
	wrappers := []string{"OMPI_COMM_WORLD_RANK=3", "OMPI_COMM_WORLD_SIZE=5", "OMPI_COMM_WORLD_LOCAL_RANK=1", "OMPI_COMM_WORLD_LOCAL_SIZE=2", "MPI_LOCALRANKID=1"}
	for name, test := range map[string]struct {
		layout                mpi.Layout
		set, defaults, absent []string
	}{
		"auto":    {layout: mpi.Layout{}, set: []string{"PMI_RANK=3", "PMI_SIZE=5", "PMIX_RANK=3"}, absent: []string{"RANK=", "OMPI_MCA_mpi_yield"}},
		"pmi":     {layout: mpi.Layout{Layout: wire.Layout{MPI: option.MPIPMI}}, set: []string{"PMI_RANK=3"}, absent: []string{"PMIX_", "OMPI_MCA_"}},
		"pmix":    {layout: mpi.Layout{Layout: wire.Layout{MPI: option.MPIPMIx}}, set: []string{"PMIX_RANK=3"}, absent: []string{"PMI_", "MPIR_"}},
		"none":    {layout: mpi.Layout{Layout: wire.Layout{MPI: option.MPINone}}, absent: []string{"PMI", "OMPI_MCA_"}},
		"crowded": {layout: mpi.Layout{Crowded: true}, defaults: []string{"OMPI_MCA_mpi_yield_when_idle=1"}},
		"command": {set: []string{"OMPI_COMMAND=app", "OMPI_ARGV=x y", "OMPI_APP_CTX_NUM_PROCS=5"}, absent: []string{"NCCL_", "UCX_"}},
		"iface": {
			layout:   mpi.Layout{Interfaces: []string{"eth0", "eth1"}},
			defaults: []string{"OMPI_MCA_btl_tcp_if_include=eth0,eth1", "NCCL_SOCKET_IFNAME==eth0,eth1", "GLOO_SOCKET_IFNAME=eth0", "FI_TCP_IFACE=eth0"},
		},
		"torch": {
			layout: mpi.Layout{Layout: wire.Layout{Attempt: 1, MaxRestarts: 2}, Rendezvous: &wire.Rendezvous{Address: "10.0.0.1", Port: 4000, Interface: "ib0"}},
			set: []string{
				"RANK=3", "WORLD_SIZE=5", "LOCAL_RANK=1", "LOCAL_WORLD_SIZE=2", "GROUP_RANK=1", "GROUP_WORLD_SIZE=2",
				"MASTER_ADDR=10.0.0.1", "MASTER_PORT=4000", "TORCHELASTIC_RESTART_COUNT=1", "TORCHELASTIC_MAX_RESTARTS=2",
			},
			defaults: []string{"GLOO_SOCKET_IFNAME=ib0"},
		},
		"jax": {
			layout: mpi.Layout{Rendezvous: &wire.Rendezvous{JAX: true, Address: "fd00::1", Port: 4000}},
			set:    []string{"JAX_COORDINATOR_ADDRESS=[fd00::1]:4000", "OMPI_MCA_orte_hnp_uri="},
			absent: []string{"RANK", "MASTER_"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			layout := test.layout
			layout.Job, layout.Hosts, layout.HostOf, layout.ProgramOf, layout.Self = "test", []string{"a", "b"}, []int{0, 1, 0, 1, 0}, make([]int, 5), 1
			agent := idleAgent{dir: t.TempDir()}
			layout.Programs = []mpi.Program{{Args: []string{"/bin/app", "x", "y"}, Getenv: func(string) string { return "" }}}
			host, err := NewHost(layout, agent)
			if err != nil {
				t.Fatal(err)
			}
			defer host.Close()
			server, err := host.Serve(layout, agent)
			if err != nil {
				t.Fatal(err)
			}
			defer server.Close()
			set, defaults, file, err := server.Prepare(3)
			if err != nil {
				t.Fatal(err)
			}
			defer file.Close()
			if (file != nil) != slices.Contains(set, "PMI_FD=19") {
				t.Errorf("the file is %v, with %q", file, set)
			}
			for _, want := range slices.Concat(wrappers, test.set) {
				if !slices.Contains(set, want) {
					t.Errorf("%s is not among %q", want, set)
				}
			}
			for _, want := range test.defaults {
				if !slices.Contains(defaults, want) {
					t.Errorf("%s is not among the defaults %q", want, defaults)
				}
			}
			for _, variable := range slices.Concat(set, defaults) {
				if slices.ContainsFunc(test.absent, func(prefix string) bool { return strings.HasPrefix(variable, prefix) }) {
					t.Errorf("%s is set", variable)
				}
			}
			if files, _ := filepath.Glob(agent.dir + "/*"); len(files) > 0 {
				t.Errorf("created %q", files)
			}
		})
	}
}

func TestUCXKeepsItsRDMAPorts(t *testing.T) {
	if defaults := interfaceDefaults([]string{"eth0"}, []string{"mlx5_0:1"}); !slices.Contains(defaults, "UCX_NET_DEVICES=mlx5_0:1,eth0") {
		t.Errorf("the defaults are %q", defaults)
	}
}
