package torch_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// Two learning rates, one of them with a rank on each of two hosts. SSH and Slurm must arrive at the same weights.
func TestHeavySweepOfLearningRates(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	python, c := testenv.Tool(t, "torch2", "bin", "python"), testcluster.Start(t, testcluster.Names(2)...)
	c.StartSlurm(t, testcluster.SlurmNode{CPUs: 1}, testcluster.SlurmNode{CPUs: 1})
	gorun := testenv.Build(t, "cmd/gorun")
	sweep := func(name string, command ...string) (found []string) {
		dir, tasks := filepath.Join(c.Dir, name), ""
		for i, flags := range []string{"--torch", "--nnodes 2 --nproc-per-node 1"} {
			tasks += fmt.Sprintf("%s %s %s --steps 5 --workers 0 --lr 0.0%d --checkpoint %s/%[4]d.pt\n", flags, python, example("train.py"), i+1, dir)
		}
		if err := os.WriteFile(dir+".txt", []byte(tasks), 0o644); err != nil {
			t.Fatal(err)
		}
		args := append(command[1:], "--no-gpu", "--dir", dir, "--tasks", dir+".txt")
		start(t, c.Command(testcluster.Head, command[0], args...)).exits(0)
		results, _ := os.ReadFile(filepath.Join(dir, "results.jsonl"))
		if !regexp.MustCompile(`"hosts":\["node1","node2"\]`).Match(results) {
			t.Errorf("no task ran on both hosts:\n%s", results)
		}
		logs, _ := filepath.Glob(filepath.Join(dir, "logs", "*"))
		for _, log := range logs {
			text, _ := os.ReadFile(log)
			found = append(found, regexp.MustCompile(weights).FindAllString(string(text), -1)...)
		}
		return found
	}
	overSSH := sweep("ssh", gorun, "sweep", "-H", "node1,node2")
	c.StopSSH(t, "node1")
	c.StopSSH(t, "node2")
	inSlurm := sweep("slurm", "salloc", "-N2", gorun, "sweep")
	if len(overSSH) != 2 || overSSH[0] == overSSH[1] || fmt.Sprint(overSSH) != fmt.Sprint(inSlurm) {
		t.Errorf("over SSH: %q; in Slurm: %q", overSSH, inSlurm)
	}
}
