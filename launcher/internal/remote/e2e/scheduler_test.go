package e2e

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/fakestarters"
	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// A jobSite has three hosts with eight GPUs each, and stand-ins for schedulers' programs. Only node3 runs sshd.
type jobSite struct {
	*site
	bin      string
	pbs, lsf []string // the variables of a job on node1 and node2
}

func newJobSite(t *testing.T) jobSite {
	s := newSite(t, testcluster.Names(3)...)
	testenv.Program(t, "nsenter")
	machines := map[string]fakenvml.Host{}
	for _, host := range s.Hosts {
		machines[host] = fakenvml.WithGPUs(8)
	}
	env := fakenvml.Env(t, machines)
	for _, host := range s.Hosts {
		s.Setenv(t, host, env...)
		s.write(filepath.Join(s.Dir, "hosts.d", host, "task.env"), strings.Join(env, "\n")+"\n")
	}
	s.StopSSH(t, "node1")
	s.StopSSH(t, "node2")
	return jobSite{
		site: s, bin: fakestarters.Install(t, s.Dir),
		pbs: []string{"PBS_ENVIRONMENT=PBS_BATCH", "PBS_JOBID=7.head", "PBS_NODEFILE=" + s.write("nodes", "node1\nnode2\n")},
		lsf: []string{"LSB_JOBID=7", "LSB_MCPU_HOSTS=node1 1 node2 1"},
	}
}

// job runs gorun on node1, with more variables.
func (s jobSite) job(env []string, args ...string) result {
	s.t.Helper()
	cmd := s.Command("node1", s.gorun, args...)
	cmd.Env = slices.Concat(cmd.Env, []string{"PATH=" + s.bin + ":" + os.Getenv("PATH")}, env)
	return s.finish(cmd)
}

func with(env []string, more ...string) []string { return slices.Concat(env, more) }

func TestStartsWhereSSHIsForbidden(t *testing.T) {
	s := newJobSite(t)
	pod := []string{"KUBERNETES_SERVICE_HOST=10.77.0.254", "OMPI_MCA_orte_default_hostfile=" + s.write("pods", "node1 slots=1\nnode2 slots=1\n")}
	both := []string{"-H", "node1,node2"}
	for _, c := range []struct {
		env, flags []string
		says       string
	}{
		{s.pbs, nil, "node2: by pbs_tmrsh, as SSH failed: connection refused"},
		{s.pbs, []string{"--launcher=pbs", "--ports=40100-40109"}, "call back on port 4010"},
		{s.pbs, []string{"-mca", "plm_rsh_agent", "pbs_tmrsh"}, "by pbs_tmrsh, as it is named"},
		{with(s.pbs, "OMPI_MCA_plm_rsh_agent=absent : pbs_tmrsh"), nil, "as $OMPI_MCA_plm_rsh_agent says"},
		{s.pbs, []string{"-mca", "plm_rsh_agent", "env pbs_tmrsh"}, "env passes no stdin"},
		{s.lsf, nil, "node2: by blaunch, as SSH failed"},
		{with(s.lsf, "I_MPI_HYDRA_BOOTSTRAP=lsf"), nil, "by blaunch, as $I_MPI_HYDRA_BOOTSTRAP says"},
		{pod, nil, "node2: by kubectl, as SSH failed"},
		{with(pod, "OMPI_MCA_plm_rsh_agent="+s.bin+"/kubexec.sh"), nil, "kubexec.sh passes no stdin"},
		{nil, []string{"--launcher=kubectl", "-H", "node1,node2.job.default.svc"}, "by kubectl, as --launcher says"},
		{nil, with(both, "-mca", "plm_rsh_agent", "kubectl exec"), "node1: directly, as it is this machine"},
	} {
		s.job(c.env, with(c.flags, "-v", "hostname")...).exits(0, c.says).prints("node1", "node2")
	}
	if left, _ := filepath.Glob(s.Home + "/.gorun-*"); len(left) > 0 {
		t.Errorf("%q is left", left)
	}

	s.job(nil, "--launcher=pbs", "true").exits(2, "only in a PBS job")
	s.job(s.lsf, "--launcher=lsf", "-H", "node3", "true").exits(255, "not a host of this job")
	s.job(nil, "--launcher=kubectl", "-H", "absent", "true").exits(255, `pods "absent" not found`)
	s.job(s.pbs, "--launcher=pbs", "--agent=/absent", "true").exits(255, "needs gorun at /absent")
	// Where SSH works it is used, even if the environment names something that does not.
	s.job([]string{"LSB_JOBID=7", "LSB_MCPU_HOSTS=node3 1"}, "-v", "hostname").exits(0, "built-in SSH client", "10.77.0.3").prints("node3")
	s.job(with(s.lsf, "OMPI_MCA_plm_rsh_agent=false"), "-H", "node3", "hostname").exits(0, "so SSH is used").prints("node3")
	// Unless the site has ruled that out.
	site := "GORUN_CONFIG=" + s.write("config.toml", "no_ssh_fallback = true\n")
	s.job(with(s.lsf, site, "OMPI_MCA_plm_rsh_agent=false"), "-H", "node3", "hostname").exits(255, "rules out SSH")
	s.job(with(s.lsf, site), "-H", "node3", "hostname").exits(255, "rules out SSH")
	s.job([]string{site, "LSB_JOBID=7", "LSB_MCPU_HOSTS=node3 1"}, "-v", "hostname").exits(0, "by blaunch, as --no-ssh-fallback says").prints("node3")
	s.job([]string{site}, "-H", "node3", "hostname").exits(0).prints("node3")
	s.WantIdle(t)
}

func TestRanksGetTheGPUsThatTheSchedulerGranted(t *testing.T) {
	s := newJobSite(t)
	torque := with(s.pbs, "PBS_NODEFILE="+s.write("all", "node1\nnode2\nnode3\n"), "PBS_GPUFILE="+s.write("gpus", "node1-gpu1\nnode2-gpu6\nnode3-gpu4\n"))
	s.job(torque, "sh", "-c", showGPU).exits(0).prints(slices.Concat(cards("node1", 1), cards("node2", 6), cards("node3", 4))...)

	// Each host's own daemon sets these, so a login would not have them.
	taskEnv := filepath.Join(s.Dir, "hosts.d", "node3", "task.env")
	s.Shell(t, head, `echo CUDA_VISIBLE_DEVICES=5 >>"$1"`, taskEnv)
	lsf := []string{"LSB_JOBID=7", "LSB_MCPU_HOSTS=node1 1 node3 1", "CUDA_VISIBLE_DEVICES=2", "CUDA_VISIBLE_DEVICES_ORIG=2"}
	s.job(lsf, "sh", "-c", showGPU).exits(0).prints(slices.Concat(cards("node1", 2), cards("node3", 5))...)
	s.job([]string{"SGE_HGR_gpu=gpu3"}, "-n", "1", "sh", "-c", showGPU).exits(0).prints(cards("node1", 3)...)
}

func TestHeavyGridEngine(t *testing.T) {
	testenv.Heavy(t)
	s := newSite(t, "node1", "node2", "node3")
	s.StartGridEngine(t)
	qsub := func(environment, script string) result {
		stdout, stderr := s.write("stdout", ""), s.write("stderr", "")
		r := s.finish(s.Command(head, "qsub", "-sync", "y", "-S", "/bin/sh", "-o", stdout, "-e", stderr, "-pe", environment, "3",
			s.write("job.sh", "set -e\n"+script), s.gorun, testenv.Build(t, "examples/allreduce")))
		t.Log(r.stdout, s.Shell(t, head, `grep '|E|' "$SGE_ROOT/spool/qmaster/messages" || true`)) // qsub's status hides a killed job
		r.stdout, r.stderr = s.Shell(t, head, `cat "$1"`, stdout), s.Shell(t, head, `cat "$1"`, stderr)
		return r
	}
	qsub("loose", `"$1" -v hostname; "$1" --launcher=sge true || echo $?`).
		exits(0, "by the built-in SSH client", "control_slaves TRUE").prints("node1", "node2", "node3", "255")

	for _, host := range s.Hosts {
		s.StopSSH(t, host)
	}
	input := make([]byte, 8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(input)
	// Launches follow each other at once, though a host has one slot. The last sends the agent too.
	qsub("tight", fmt.Sprintf(`"$1" -v hostname
"$1" --launcher=sge "$2" >&2
"$1" --launcher=sge sh -c 'test $GORUN_RANK != 2 || exit 7; sleep 600' || echo $?
cp "$1" /dev/shm/gorun # which other hosts lack
/dev/shm/gorun -v --launcher=sge --stdin=2 cat <%s >output`, s.write("input", string(input)))).
		exits(0, "by qrsh, as SSH failed", "(sent)").prints("node1", "node2", "node3", "7")
	if output, _ := os.ReadFile(filepath.Join(s.Home, "output")); !bytes.Equal(output, input) {
		t.Errorf("%d bytes came back for %d, or other ones", len(output), len(input))
	}
	s.WantIdle(t)
}

// Only node3 takes logins, and a login there sees all eight cards.
func TestSSHDoesNotStandInWhereTheJobsGPUsWouldBeLost(t *testing.T) {
	s := newJobSite(t)
	s.Shell(t, head, `echo CUDA_VISIBLE_DEVICES=3 >>"$1"`, filepath.Join(s.Dir, "hosts.d", "node3", "task.env"))
	empty, broken := t.TempDir(), t.TempDir()
	s.Shell(t, head, `ln -s /bin/false "$1"/pbs_tmrsh; ln -s /bin/false "$1"/blaunch`, broken)
	pbs := with(s.pbs, "PBS_NODEFILE="+s.write("all", "node3\n"), "CUDA_VISIBLE_DEVICES=3")
	lsf := []string{"LSB_JOBID=7", "LSB_MCPU_HOSTS=node3 1", "CUDA_VISIBLE_DEVICES_ORIG=3"}
	slurm := []string{"SLURM_JOB_ID=7", "SLURM_JOB_NODELIST=node3", "SLURM_TASKS_PER_NODE=1", "SLURM_JOB_GPUS=3"}
	show := []string{"-x", "PATH=" + os.Getenv("PATH"), "/bin/sh", "-c", showGPU}
	for _, c := range []struct {
		env, flags []string
		cause      string
	}{
		{with(pbs, "PATH="+broken), nil, "pbs_tmrsh"},
		{with(pbs, "PATH="+empty), nil, "pbs_tmrsh is not on PATH"},
		{with(lsf, "PATH="+broken), nil, "blaunch"},
		{with(lsf, "PATH="+empty), nil, "blaunch is not on PATH"},
		{with(lsf, "PATH="+broken, "OMPI_MCA_plm_rsh_agent=blaunch"), nil, "blaunch"},
		{lsf, []string{"-H", "root@node3"}, "blaunch takes no user or port"},
		{lsf, []string{"-H", "10.77.0.3"}, "the job has no host of this name"},
		{with(slurm, "PATH="+empty), nil, "srun is not on PATH"},
	} {
		s.job(c.env, with(c.flags, show...)...).exits(2, c.cause, "--launcher ssh").prints()
	}
	// A site's settings for Open MPI do not take the place of the scheduler's program.
	for _, setting := range []string{"OMPI_MCA_plm_rsh_args=-x", "OMPI_MCA_plm_rsh_agent=false"} {
		s.job(with(lsf, setting), show...).exits(0).prints(cards("node3", 3)...)
		s.job(with(lsf, setting), with([]string{"-H", "node3"}, show...)...).exits(0).prints(cards("node3", 3)...)
	}

	s.job(with(lsf, "PATH="+empty), "--launcher=ssh", "/bin/hostname").exits(0).prints("node3")
	s.job(with(lsf, "LSB_MCPU_HOSTS=node2 1"), "-H", "root@node3", "hostname").exits(0).prints("node3") // a host outside the job
	// A job without GPUs has none to lose, unless the site rules SSH out.
	plain := []string{"LSB_JOBID=7", "LSB_MCPU_HOSTS=node3 1", "PATH=" + empty}
	s.job(plain, "/bin/hostname").exits(0).prints("node3")
	s.job(plain, "--no-ssh-fallback", "/bin/hostname").exits(255, "rules out SSH")
	s.WantIdle(t)
}
