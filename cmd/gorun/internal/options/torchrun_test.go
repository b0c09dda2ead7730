package options

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/mapping"
)

func TestTorchrunLines(t *testing.T) {
	t.Setenv("PYTHON_EXEC", "")
	for line, want := range map[string]string{
		"--nnodes 2 --nproc-per-node 2 train.py --lr 1":                          "a a b b: python3 -u train.py --lr 1",
		"--nnodes=1 --nproc_per_node=3 -m pkg.train":                             "a a a: python3 -u -m pkg.train",
		"--standalone train.py":                                                  "a: python3 -u train.py",
		"--nproc-per-node 1 python train.py":                                     "a b c: python train.py",
		"--nnodes 2 --no-python ./train.py":                                      "a b: ./train.py",
		"--nnodes 2 --ppn 2 train.py":                                            "a a b b: python3 -u train.py",
		"--nnodes 2 --exclude a train.py":                                        "b c: python3 -u train.py",
		"--nnodes 2:8 --nproc-per-node 2 --max_restarts 3 train.py":              "a a b b c c (at least 4): python3 -u train.py",
		"--nnodes 2 --nproc-per-node gpu --gpus-per-node 2 train.py":             "a a b b: python3 -u train.py",
		"--nnodes 1 --node_rank 0 --master_addr x --master_port 1 t.py":          "a: python3 -u t.py",
		"--nnodes 2 --nproc-per-node 2 --local-ranks-filter 1 --tee 3 sh":        "a a b b (showing [1 3]): sh",
		"--standalone -m pkg.fit -- --layers=12 : -- x":                          "a: python3 -u -m pkg.fit --layers=12 : -- x",
		"--standalone -- t.py -- x":                                              "a: python3 -u t.py -- x",
		"--nnode=1 --nproc 2 --use_env t.py":                                     "a a: python3 -u t.py",
		"--standalone --run-path --no-python /t":                                 "a: python3 -u /t",
		"--jax -N 1 model.py":                                                    "a b c: python3 -u model.py",
		"--torch -N 1 ./train.py":                                                "a b c: ./train.py",
		"--host d:0,e,f --exclude a,b,c --nnodes 2 --nproc-per-node 1 sh":        "e f: sh",
		"--host d:0,e:1,f:1 --exclude a,b,c --nnodes 2 --nproc-per-node auto sh": "e f: sh",

		"--host d:0 --nnodes 4 train.py":                        "--nnodes asks for 4 hosts, and the job has 3",
		"--nnodes 4 train.py":                                   "--nnodes asks for 4 hosts, and the job has 3",
		"--nnodes 3:2 train.py":                                 "want a number of hosts, or MIN:MAX",
		"--node-rank 1 train.py":                                "each gorun would run the whole job",
		"--nproc-per-node 2 -n 4 train.py":                      "give one",
		"--nproc-per-node xpu train.py":                         "or gpu, cpu or auto",
		"-m --no-python pkg":                                    "contradict",
		"a.py : --nproc-per-node 1 ls":                          "serve one program",
		"--standalone --rdzv x t.py":                            "unknown flag --rdzv",
		"--use -n 1 ls":                                         "unknown flag --use",
		"--standalone --signals-to-handle SIGTERM,SIGALRM t.py": "passes on only",
		"--print-completion zsh":                                "use --generate",
	} {
		t.Run(line, func(t *testing.T) {
			inv, err := parse(strings.Fields("--host a,b,c " + line))
			var plan *mapping.Plan
			if err == nil {
				plan, err = mapping.PlaceOffline(inv.Job.Placement, nil)
			}
			if err != nil {
				if !strings.Contains(err.Error(), want) {
					t.Errorf("got %q, want %q", err, want)
				}
				return
			}
			var hosts []string
			for _, rank := range plan.Ranks {
				hosts = append(hosts, plan.Hosts[rank.Host].Name)
			}
			got := strings.Join(hosts, " ")
			if least := inv.Job.Placement.MinRanks; least > 0 {
				got += fmt.Sprintf(" (at least %d)", least)
			}
			if shown := inv.Job.OutputRanks; shown != nil {
				got += fmt.Sprintf(" (showing %v)", shown)
			}
			if got += ": " + strings.Join(inv.Job.Programs[0].Args, " "); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
			// Only torchrun's flags set PassInterrupt.
			if torchrun := inv.Job.PassInterrupt; torchrun != (plan.GPUIDs == mapping.GPUIDsIndex) || torchrun && !inv.Job.Placement.Policy.Torch {
				t.Errorf("GPU ids are %s, and --torch is %v", plan.GPUIDs, inv.Job.Placement.Policy.Torch)
			}
		})
	}
}

func TestTorchrunLinesGetTorchrunsGrace(t *testing.T) {
	for line, want := range map[string]time.Duration{"--standalone": 30 * time.Second, "--standalone --grace 5": 5 * time.Second, "-n 1": 0} {
		if got := jobOf(t, line+" train.py").Grace; got != want {
			t.Errorf("%s: the grace is %v, want %v", line, got, want)
		}
	}
}
