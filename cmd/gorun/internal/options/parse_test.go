package options

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher"
	"github.com/gorun-hpc/gorun/launcher/option"
	"github.com/gorun-hpc/gorun/mapping"
)

// testCLI has a subcommand with a flag of its own, and no site's defaults.
var testCLI = &CLI{
	Main:        Command{Shared: AllFlags},
	Subcommands: []Command{{Name: "map", Shared: AllFlags, Flags: []flags.Flag{{Name: "offline", Set: flags.Bool(new(bool))}}}},
}

func parse(args []string) (*Invocation, error) { return testCLI.Parse(args) }

// jobOf parses a command line whose words have ~ for a space.
func jobOf(t *testing.T, line string) launcher.Job {
	t.Helper()
	args := strings.Fields(line)
	for i := range args {
		args[i] = strings.ReplaceAll(args[i], "~", " ")
	}
	inv, err := parse(args)
	if err != nil {
		t.Fatalf("%s: %v", line, err)
	}
	return inv.Job
}

func TestOtherLaunchersSpellings(t *testing.T) {
	t.Setenv("KEPT", "here")
	for theirs, ours := range map[string]string{
		"-c 4 -bynode -bind-to-core -novm":                        "-n 4 --map-by node --bind-to core",
		"-bind-to core:4 -bootstrap ssh":                          "--bind-to core --cpus-per-rank 4 --launcher ssh",
		"-launcher fork":                                          "",
		"-launcher fork -H a":                                     "--launcher local -H a",
		"-genvlist KEPT -pmixmca gds hash":                        "--no-forward-env -x KEPT -x PMIX_MCA_gds=hash",
		"--output tag,DIR=Out --display map,bind":                 "-l --output-dir Out --print-map",
		"--map-by slot:NOLOCAL -H localhost,a":                    "--map-by slot --exclude localhost -H localhost,a",
		"-mca orte_tag_output 1 -mca rmaps_base_oversubscribe no": "-l -x OMPI_MCA_orte_tag_output=1 -x OMPI_MCA_rmaps_base_oversubscribe=no",
		"-np 4":                           "-n 4",
		"--np=4 -allow-run-as-root":       "-n4",
		"-hosts a,b -ppn 2":               "--host a:2,b:2 --ntasks-per-node=2",
		"-H a -host b:2 -npernode 1":      "-Ha,b:2 -N 1",
		"-map-by ppr:2:socket:PE=3":       "--npersocket 2 --cpus-per-rank 3",
		"-bind-to package -l -wd /tmp":    "--bind-to socket --tag-output --wdir /tmp",
		"-genv A 1 -env B -2 -genvall":    "-x A=1 -xB=-2",
		"-genv A=1=2 -x KEP*":             "-x A=1=2 -x KEPT=here",
		"-report-bindings -timeout 90":    "--print-map --timeout 1m30s",
		"-display-map -output-filename d": "--print-map -q --output-dir d",
		"-mca rmaps_base_mapping_policy node -mca hwloc_base_binding_policy core -bind-to none": "--map-by node --bind-to none " +
			"-x OMPI_MCA_rmaps_base_mapping_policy=node -x OMPI_MCA_hwloc_base_binding_policy=core",
		"-mca hwloc_base_binding_policy none": "--bind-to none -x OMPI_MCA_hwloc_base_binding_policy=none",
		"-mca btl ^openib":                    "-x OMPI_MCA_btl=^openib",
		"--mca btl_tcp_if_include a,b":        "--iface a --iface b -x OMPI_MCA_btl_tcp_if_include=a,b",
		"-mca btl_tcp_if_exclude lo,virt0":    "--iface ^lo,^virt0 -x OMPI_MCA_btl_tcp_if_exclude=lo,virt0",
	} {
		ignored := cmpopts.IgnoreFields(launcher.Job{}, "PassInterrupt", "Stdin", "Stdout", "Stderr")
		if diff := cmp.Diff(jobOf(t, ours+" app"), jobOf(t, theirs+" app"), ignored, cmpopts.IgnoreUnexported(hostfile.Host{}, mapping.Request{})); diff != "" {
			t.Errorf("%q differs from %q:\n%s", theirs, ours, diff)
		}
	}
}

func TestProgramsAndTheirArguments(t *testing.T) {
	for line, want := range map[string]string{
		"app --help -n 2":                       "0[app --help -n 2][]",
		"-n 1 -x A=1 a x : -n 2 -genv B 2 b":    "1[a x][B=2 A=1] 2[b][B=2]",
		"-n 1 -- a : b":                         "1[a : b][]",
		"a : b -- : c":                          "0[a][] 0[b -- : c][]",
		"-n 1 map":                              "1[map][]",
		"--map-by node a : --map-by node -- -b": "0[a][] 0[-b][]",
	} {
		job := jobOf(t, line)
		var got []string
		for i, p := range job.Programs {
			got = append(got, fmt.Sprintf("%d%v%v", job.Placement.Programs[i].Ranks, p.Args, p.Env))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s gives %v, want %s", line, got, want)
		}
	}
}

func TestFlagsReachTheJob(t *testing.T) {
	t.Setenv("PATH", "/bin")
	t.Setenv("LD_LIBRARY_PATH", "")
	job := jobOf(t, "--grace 0 --heartbeat-timeout 0.5 --stall-warning 2m --stdin none --max-restarts 3 --mpi pmi --torch "+
		"--stage a --stage b -mca plm_rsh_agent ssh~:~rsh -mca plm_rsh_args -p~2222 --prefix /opt/mpi app")
	for what, ok := range map[string]bool{
		"times":  job.Grace < 0 && job.HeartbeatTimeout == time.Second/2 && job.StallWarning == 2*time.Minute,
		"stdin":  job.Stdin == nil,
		"others": job.MaxRestarts == 3 && job.MPI == option.MPIPMI && job.Placement.Policy.Torch && slices.Equal(job.Stage, []string{"a", "b"}),
		"ssh":    slices.Equal(job.SSHCommand, []string{"ssh", "-p", "2222"}),
		"prefix": slices.Equal(job.Programs[0].Env[2:], []string{"PATH=/opt/mpi/bin:/bin", "LD_LIBRARY_PATH=/opt/mpi/lib"}),
	} {
		if !ok {
			t.Errorf("wrong %s in %+v", what, job)
		}
	}
}

func TestBadFlags(t *testing.T) {
	for line, want := range map[string]string{
		"--hostfle x":                    "the nearest is --hostfile",
		"-oversubscibe":                  "the nearest is --oversubscribe",
		"--gpus_per_rank 2":              "the nearest is --gpus-per-rank",
		"-xterm 0 app":                   "-xterm 0 is not supported; use --show-ranks",
		"--output tag,xml app":           "--output xml is not supported",
		"-c":                             "-c takes a value",
		"--num_gpus 8 app":               "use --nproc-per-node",
		"--num_nodes 2 app":              "use --nnodes",
		"--gres gpu:8 app":               "use -N",
		"--learning_rate 1 app":          "a program's own flags go after its name",
		"--rank-by board":                "want slot, node",
		"--unset A=1":                    "with no value",
		"--nolocal -H localhost a":       "leaves no host",
		"--rankfile r --mapping m a":     "give one",
		"- app":                          "unknown flag -",
		"--node_rank 1":                  "run it once",
		"-bind-to numa:2":                "--cpus-per-rank",
		"--map-by socket:span":           "ppr:N:UNIT",
		"--offline app":                  `"gorun map"`,
		"-n":                             "-n needs a value",
		"-mca btl":                       "-mca needs a value: KEY VALUE",
		"-np 0":                          `-np "0": want a whole number`,
		"-n 1000001":                     "limit of 1000000",
		"--launcher rsh":                 "want one of auto, ssh",
		"--show-ranks 3-1":               "as in 0,4-7",
		"--show-ranks 0-99999999999":     "ranks below",
		"--timeout soon":                 "want seconds",
		"--connect-timeout 0":            "more than 0",
		"--stdin all":                    "a rank, or none",
		"--oversubscribe=maybe":          "want true, false",
		"--hostfile=":                    "empty",
		"-x =1":                          "want a name",
		"-N 2 --map-by ppr:3:node":       "3 ranks per node",
		"--no-gpu --gpus-per-rank 2":     "contradict",
		"--bind-to core a : --bind-to x": "holds for the whole job",
	} {
		if _, err := parse(strings.Fields(line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", line, err, want)
		}
	}
}

// The fuzzer stops short of parse's last step, which would open the files that flags name.
func FuzzFlags(f *testing.F) {
	f.Add("-np 4 -mca a b -Ha:2 --map-by=node app -- : x")
	f.Fuzz(func(t *testing.T, line string) {
		p, args := newParser(testCLI, testCLI.Main), strings.Split(line, " ")
		p.sections = []section{{}}
		if rest, err := p.parseFlags(args); err == nil && !slices.Equal(rest, args[len(args)-len(rest):]) {
			t.Fatalf("the program of %q became %q", line, rest)
		}
	})
}
