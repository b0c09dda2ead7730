// Package slurm runs a shell script on the nodes of a Slurm job, in as few job steps as Slurm allows.
package slurm

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/internal/slurmenv"
)

// A Job is what Slurm has granted to the job that this process runs in.
type Job struct {
	ID    string
	Ports hostnet.PortRange // SrunPortRange, which a site opens in its firewalls

	nodes         map[string]*Node
	heterogeneous bool
	managesGPUs   bool // Slurm hands out GPUs, so a node with none granted must use none
	confinesGPUs  bool // a step sees only its own, numbered from 0
}

// A Node is the job's share of one machine.
type Node struct {
	Name string

	part   int      // the node's part of a heterogeneous job
	gpus   []string // the indexes of whole GPUs
	mps    []string // the indexes of GPUs that are shared through MPS
	shards []string // the indexes of GPUs that are shared as shards
}

// Available is false outside a job, and in a container that inherits Slurm's variables but not its commands.
func Available() bool {
	if slurmenv.Job() == "" {
		return false
	}
	_, err := exec.LookPath("srun")
	return err == nil
}

// ReadJob asks scontrol, because no variable gives each node's GPUs.
func ReadJob(ctx context.Context) (*Job, error) {
	var config string
	var configErr error
	var reading sync.WaitGroup
	reading.Go(func() { config, configErr = scontrol(ctx, "show", "config") })
	text, err := scontrol(ctx, "--details", "show", "job", slurmenv.Job())
	reading.Wait()
	if err = cmp.Or(err, configErr); err != nil {
		return nil, err
	}
	job, err := parseJob(text, slurmenv.Job())
	if err != nil {
		return nil, err
	}
	job.parseConfig(config)
	return job, nil
}

// Suspended reports whether Slurm has stopped the job's processes, for scancel --signal=STOP, scontrol suspend or a preemption.
func Suspended(ctx context.Context) bool {
	text, _ := scontrol(ctx, "--oneliner", "show", "job", slurmenv.Job())
	return regexp.MustCompile(`(?m)^JobId=` + regexp.QuoteMeta(slurmenv.Job()) + ` .* JobState=(STOPPED|SUSPENDED) `).MatchString(text)
}

func scontrol(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "scontrol", args...)
	cmd.WaitDelay = time.Second
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("can't read Slurm job %s (scontrol: %w); to go without Slurm, use --launcher ssh%s", slurmenv.Job(),
			cmp.Or(ctx.Err(), err), strings.TrimRight(strings.ReplaceAll("\n"+string(out), "\n", "\n    "), "\n "))
	}
	return string(out), nil
}

// parseJob reads lines such as "Nodes=n[2-3] CPU_IDs=0 Mem=0 GRES=gpu:a100:2(IDX:0-1)".
func parseJob(text, id string) (*Job, error) {
	heading := regexp.MustCompile(`^JobId=(\S+)(?: HetJobId=(\d+) HetJobOffset=(\d+))?`)
	job := &Job{ID: id, nodes: map[string]*Node{}}
	ours, part := false, 0 // the id of an array's last task also lists its other tasks
	for line := range strings.Lines(text) {
		if m := heading.FindStringSubmatch(line); m != nil {
			ours = m[1] == id || m[2] == id
			part, _ = strconv.Atoi(m[3])
			job.heterogeneous = job.heterogeneous || ours && m[2] != ""
		}
		fields := strings.Fields(line)
		if !ours || len(fields) < 2 || !strings.HasPrefix(fields[0], "Nodes=") || !strings.HasPrefix(fields[1], "CPU_IDs=") {
			continue
		}
		hosts, err := hostfile.ParseList(strings.TrimPrefix(fields[0], "Nodes="))
		if err != nil {
			return nil, fmt.Errorf("reading the nodes of Slurm job %s: %w", id, err)
		}
		granted, err := parseGRES(line)
		if err != nil {
			return nil, fmt.Errorf("reading the GPUs of Slurm job %s: %w", id, err)
		}
		for _, host := range hosts {
			if job.nodes[host.Name] == nil { // a step belongs to one part, so of two on a node the first is used
				job.nodes[host.Name] = &Node{Name: host.Name, part: part, gpus: granted["gpu"], mps: granted["mps"], shards: granted["shard"]}
			}
		}
	}
	if len(job.nodes) == 0 {
		return nil, fmt.Errorf("no nodes belong to Slurm job %s; start a new allocation, or use --launcher ssh", id)
	}
	return job, nil
}

// The indexes are read, and not the count, because some versions leave that out, and a type may look like one.
// Since Slurm 23.11 a shared GPU is written as "shard:2(0/4,2/4)", with what the job has of each card.
var gres = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`[=,](gpu|mps|shard)(?::[^,\s]*)?\((?:IDX:([-,\d]+)|([/,\d]+))\)`)
})

// parseGRES returns the indexes of the GPUs that a line grants, by the kind of grant.
func parseGRES(line string) (map[string][]string, error) {
	granted := map[string][]string{}
	for _, m := range gres().FindAllStringSubmatch(line, -1) {
		kind := m[1]
		if m[2] == "" {
			for i, share := range strings.Split(m[3], ",") {
				if !strings.HasPrefix(share, "0/") {
					granted[kind] = append(granted[kind], strconv.Itoa(i))
				}
			}
			continue
		}
		indexes, err := hostfile.ParseList("gpu[" + m[2] + "]")
		if err != nil {
			return nil, err
		}
		for _, index := range indexes {
			granted[kind] = append(granted[kind], strings.TrimPrefix(index.Name, "gpu"))
		}
	}
	return granted, nil
}

func (j *Job) parseConfig(text string) {
	settings := map[string]string{}
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(line, "=")
		settings[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	j.managesGPUs = strings.Contains(","+settings["GresTypes"]+",", ",gpu,")
	j.confinesGPUs = strings.Contains(settings["TaskPlugin"], "cgroup") && strings.EqualFold(settings["ConstrainDevices"], "yes")
	j.Ports, _ = hostnet.ParsePorts(settings["SrunPortRange"]) // 0-0 if it is not set
}

// Node returns the node with a name, which a hostfile may give with its domain, or nil.
func (j *Job) Node(name string) *Node {
	short, _, _ := strings.Cut(name, ".")
	return cmp.Or(j.nodes[name], j.nodes[short])
}

// HasGPUs reports whether the job has GPUs, or shares of them, on any node.
func (j *Job) HasGPUs() bool {
	for _, node := range j.nodes {
		if len(node.gpus)+len(node.mps)+len(node.shards) > 0 {
			return true
		}
	}
	return false
}

// Here returns the node that this process runs on, or nil.
func (j *Job) Here() *Node {
	name, _ := os.Hostname()
	return j.Node(cmp.Or(os.Getenv("SLURMD_NODENAME"), name))
}
