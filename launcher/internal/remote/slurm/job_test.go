package slurm

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

func mustParse(t *testing.T, text, id string) *Job {
	t.Helper()
	job, err := parseJob(text, id)
	if err != nil {
		t.Fatal(err)
	}
	return job
}

func TestParseJob(t *testing.T) {
	job := mustParse(t, `JobId=8 ArrayJobId=7 ArrayTaskId=1 JobName=other
     Nodes=n9 CPU_IDs=0 Mem=0 GRES=gpu:8(IDX:0-7)

JobId=7 ArrayJobId=7 ArrayTaskId=2 JobName=ours
   NumNodes=6 NumCPUs=3
   JOB_GRES=gpu:9
     Nodes=n1 CPU_IDs=0-3 Mem=0 GRES=gpu:2(IDX:0-1)
     Nodes=n[2-3],m1 CPU_IDs=0 Mem=0 GRES=gpu:a100:1(IDX:0)
     Nodes=n4 CPU_IDs=0 Mem=0 GRES=nic:1(IDX:0),gpu:1g.5gb:3(IDX:0,2-3),gpu:v100:1(IDX:1)
     Nodes=n5 CPU_IDs=0 Mem=0 GRES=
     Nodes=n6 CPU_IDs=0 Mem=0 GRES=gpu(IDX:0-3),gpu:2080(IDX:5)
     Nodes=n7 CPU_IDs=0 Mem=0 GRES=mps:50(IDX:1)
     Nodes=n8 CPU_IDs=0 Mem=0 GRES=shard:2(0/4,2/4)
`, "7")
	got := map[string]string{}
	for name, node := range job.nodes {
		got[name] = fmt.Sprint(node.gpus, node.mps, node.shards)
	}
	if want := map[string]string{
		"n1": "[0 1] [] []", "n2": "[0] [] []", "n3": "[0] [] []", "m1": "[0] [] []", "n4": "[0 2 3 1] [] []",
		"n5": "[] [] []", "n6": "[0 1 2 3 5] [] []", "n7": "[] [1] []", "n8": "[] [] [1]",
	}; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if _, err := parseJob("JobId=7 JobState=COMPLETED\n", "7"); err == nil {
		t.Error("a job with no nodes was accepted")
	}
}

func TestStepsSpanAllThatSlurmAllows(t *testing.T) {
	job := mustParse(t, `JobId=15 HetJobId=15 HetJobOffset=0 JobName=a
     Nodes=a[1-2] CPU_IDs=0 Mem=0 GRES=gpu:2(IDX:0-1)
JobId=16 HetJobId=15 HetJobOffset=1 JobName=a
     Nodes=b1 CPU_IDs=0 Mem=0 GRES=gpu:2(IDX:0-1)
     Nodes=b2 CPU_IDs=0 Mem=0 GRES=gpu:1(IDX:3)
     Nodes=b[3-4] CPU_IDs=0 Mem=0 GRES=
`, "15")
	var nodes []*Node
	for _, name := range strings.Fields("a1 b1 b3 a2.example b2 b4 a1") {
		nodes = append(nodes, job.Node(name))
	}
	steps := job.Steps(nodes)
	wants := []struct{ tasks, options string }{
		{"a1 a2", "--het-group=0 --gpus-per-node=2 --nodes=2"}, {"b1 b1 b2", "--het-group=1 --gpus-per-task=1 --distribution=arbitrary"}, {"b3 b4", "--het-group=1"},
	}
	if len(steps) != len(wants) {
		t.Fatalf("%d steps, want %d", len(steps), len(wants))
	}
	for i, want := range wants {
		options, tasks := job.request(steps[i].Nodes())
		lacking := slices.DeleteFunc(strings.Fields(want.options), func(o string) bool { return slices.Contains(options, o) })
		if strings.Join(tasks, " ") != want.tasks || len(lacking) > 0 {
			t.Errorf("step %d has tasks %v and options %v, want %v", i, tasks, options, want)
		}
		if line := strings.Join(options, " "); strings.Contains(line, "--nodes=") && strings.Contains(line, "arbitrary") {
			t.Errorf("from Slurm 23.11.4 on, srun refuses %s", line)
		}
	}
}

func TestAScriptNarrowsButDoesNotWiden(t *testing.T) {
	job := mustParse(t, "JobId=7\n Nodes=n1 CPU_IDs=0 GRES=gpu:2(IDX:4-5)", "7")
	const confined = "GresTypes = gpu\nTaskPlugin = task/cgroup,task/affinity\nConstrainDevices        = yes"
	for _, c := range []struct {
		config, value, want string
		warns               bool
	}{
		{"GresTypes = gpu", "5", "5", false},
		{"GresTypes = gpu", "", "", false},
		{"GresTypes = gpu", "GPU-1234", "GPU-1234", false},
		{"GresTypes = gpu", "0,1", "4,5", true},
		{"GresTypes = (null)", "0,1", "0,1", false},
		{confined, "1", "1", false},
		{confined, "5", "0,1", true},
	} {
		t.Setenv("CUDA_VISIBLE_DEVICES", c.value)
		job.parseConfig(c.config)
		if command, warning := job.narrowing(job.Node("n1")); !strings.Contains(command, "CUDA_VISIBLE_DEVICES='"+c.want+"'") || (warning != "") != c.warns {
			t.Errorf("%+v: got %q and the warning %q", c, command, warning)
		}
	}
}

func FuzzParseJob(f *testing.F) {
	f.Add("JobId=7\n Nodes=n[1-2] CPU_IDs=0 GRES=gpu:2(IDX:0-1)")
	f.Fuzz(func(t *testing.T, text string) {
		if job, err := parseJob(text, "7"); err == nil && len(job.nodes) == 0 {
			t.Error("neither nodes nor an error")
		}
	})
}
