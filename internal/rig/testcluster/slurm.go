package testcluster

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/internal/rig/testguest"
)

// A SlurmNode is what Slurm may hand out on one host. The GPUs are device files with no driver.
type SlurmNode struct {
	CPUs, GPUs int
	Shared     string // the shares into which the GPUs are divided, such as "mps:200" or "shard:8"
}

const slurmConf = `ClusterName=test
SlurmctldHost=head
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,bf_interval=1
GresTypes=gpu,mps,shard
KillWait=3
MessageTimeout=60
MailProg=/bin/true
StateSaveLocation=DIR/state
SlurmctldPidFile=DIR/slurmctld.pid
SlurmctldLogFile=DIR/slurmctld.log
SlurmdSpoolDir=DIR/%n
SlurmdPidFile=DIR/%n.pid
SlurmdLogFile=DIR/%n.log
PartitionName=p Nodes=ALL Default=YES
`

const confiningCgroupConf = `CgroupPlugin=cgroup/v2
IgnoreSystemd=yes
ConstrainCores=yes
ConstrainDevices=yes
ConstrainRAMSpace=yes
`

// startConfiningNode starts slurmd in cgroup and PID namespaces, laid out as systemd would. The hosts share a kernel,
// but each slurmd needs a hierarchy of its own, which it finds through process 1.
const startConfiningNode = `mount -t cgroup2 none /sys/fs/cgroup
echo +cpu +cpuset +memory >/sys/fs/cgroup/cgroup.subtree_control
host=/sys/fs/cgroup/$(hostname)
mkdir -p $host/init.scope $host/system.slice/slurmd.service
unshare --pid --fork --mount-proc sh -ec '
	echo 0 >$0/cgroup.procs
	exec unshare --cgroup sh -ec "$1"' $host '
	umount /sys/fs/cgroup
	mount -t cgroup2 none /sys/fs/cgroup
	echo 0 >/sys/fs/cgroup/init.scope/cgroup.procs
	for parent in . system.slice; do echo +cpu +cpuset +memory >/sys/fs/cgroup/$parent/cgroup.subtree_control; done
	(echo 0 >/sys/fs/cgroup/system.slice/slurmd.service/cgroup.procs; exec slurmd -D) &
	wait' >"${SLURM_CONF%/*}/$(hostname)-start.log" 2>&1 &`

// unusedMajor is a device number that Linux reserves for local experiments.
const unusedMajor = 60

// SlurmVariable names a release of Slurm that .ci/install unpacks, for StartSlurm to run in place of the system's.
const SlurmVariable = "GORUN_TEST_SLURM"

// SlurmGPU returns the device file of one of a SlurmNode's GPUs. Opening it fails with EPERM if a cgroup forbids that, and else with ENXIO.
func (c *Cluster) SlurmGPU(host string, index int) string {
	return fmt.Sprintf("%s/slurm/%s/gpu%d", c.Dir, host, index)
}

// replaceSlurm mounts another release's programs and plug-ins over the system's, on every host.
func (c *Cluster) replaceSlurm(t testing.TB, release string) {
	t.Helper()
	const script = `for program in "$1"/programs/*; do mount --bind "$program" "$(command -v "${program##*/}")"; done
		mount --bind "$1"/plugins /usr/lib/*/slurm-wlm
		slurmd -V | grep -F " $2."`
	for _, host := range append([]string{Head}, c.Hosts...) {
		c.Shell(t, host, script, testenv.Tool(t, "slurm-"+release), release)
	}
}

// StartSlurm runs slurmctld on the head and slurmd on the first len(nodes) hosts, and waits until all
// are idle. Commands then find it through SLURM_CONF; call Setenv before this, not after.
func (c *Cluster) StartSlurm(t testing.TB, nodes ...SlurmNode) {
	t.Helper()
	c.StartSlurmWith(t, nil, nodes...)
}

// StartSlurmWith is StartSlurm with settings, each KEY=VALUE, that replace or add to the usual ones.
func (c *Cluster) StartSlurmWith(t testing.TB, settings []string, nodes ...SlurmNode) {
	t.Helper()
	for _, program := range []string{"slurmctld", "slurmd", "srun"} {
		testenv.Program(t, program)
	}
	if release := os.Getenv(SlurmVariable); release != "" {
		c.replaceSlurm(t, release)
	}
	dir := filepath.Join(c.Dir, "slurm")
	must(t, os.MkdirAll(filepath.Join(dir, "state"), 0o755))
	conf, gres := strings.ReplaceAll(slurmConf, "DIR", dir), ""
	for _, setting := range settings {
		key, _, _ := strings.Cut(setting, "=")
		conf = strings.Replace(conf, "\n"+key+"=", "\n#", 1) + setting + "\n"
	}
	for i, node := range nodes {
		host := c.Hosts[i]
		must(t, os.Mkdir(filepath.Join(dir, host), 0o755))
		conf += fmt.Sprintf("NodeName=%s CPUs=%d RealMemory=4000", host, node.CPUs)
		if node.GPUs > 0 {
			conf += fmt.Sprintf(" Gres=gpu:%d", node.GPUs)
		}
		if kind, count, ok := strings.Cut(node.Shared, ":"); ok {
			conf += "," + node.Shared
			gres += fmt.Sprintf("NodeName=%s Name=%s Count=%s\n", host, kind, count)
		}
		conf += "\n"
		for gpu := range node.GPUs {
			device := c.SlurmGPU(host, gpu)
			c.Shell(t, Head, fmt.Sprintf(`mknod "$1" c %d %d`, unusedMajor, gpu), device)
			gres += fmt.Sprintf("NodeName=%s Name=gpu File=%s\n", host, device)
		}
	}
	cgroupConf, startNode := "CgroupPlugin=cgroup/v1\n", "slurmd"
	if strings.Contains(conf, "/cgroup") {
		if !testguest.Inside() {
			t.Fatal("Slurm's cgroup plug-ins may only be used in a guest, as they change the machine's cgroups")
		}
		cgroupConf, startNode = confiningCgroupConf, startConfiningNode
	}
	for name, text := range map[string]string{"slurm.conf": conf, "gres.conf": gres, "cgroup.conf": cgroupConf} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	c.mu.Lock()
	for _, host := range append([]string{Head}, c.Hosts...) {
		c.env[host] = append(slices.Clip(c.env[host]), "SLURM_CONF="+filepath.Join(dir, "slurm.conf"))
	}
	c.mu.Unlock()

	c.Shell(t, Head, "slurmctld")
	for _, host := range c.Hosts[:len(nodes)] {
		c.Shell(t, host, startNode)
	}
	if !eventually(waitLimit, func() bool {
		out, _ := c.Command(Head, "sinfo", "--noheader", "--Node", "--format=%T").Output()
		return string(out) == strings.Repeat("idle\n", len(nodes))
	}) {
		t.Fatalf("Slurm's nodes do not come up:\n%s", c.Shell(t, Head, `tail "$1"/*.log`, dir))
	}
	c.adopt()
}
