package agent

import (
	"fmt"
	"os"
	"strconv"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/wronggpu"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// watchForWrongGPU has the job ended if a process of it goes to someone else's GPU. The caller holds t.mu, and has yet to
// add the step.
func (t *attempt) watchForWrongGPU(s *step, start wire.Start) {
	switch {
	case t.wrongGPU != nil:
		t.wrongGPU.Narrow(start.OffLimitGPUs)
	case len(t.steps) == 0 && len(start.OffLimitGPUs) > 0:
		t.wrongGPU = wronggpu.NewWatcher(s.host.machine, start.OffLimitGPUs, start.ShownGPUs, &t.job.share)
		go t.wrongGPU.Run(t.stop.requested, t.reportIntrusion)
	}
}

func (t *attempt) reportIntrusion(found wronggpu.Intrusion) {
	s, id, subject, given := t.allSteps()[0], -1, "the job ", "the job was not given that GPU"
	if r := t.rankOf(found.Process.PID); r != nil {
		s, id, subject, given = r.step, r.ID, "", "the rank was given no GPU"
		if len(r.GPUs) > 0 {
			given = "the rank was given GPU " + text.Join(r.GPUs, ",", func(gpu wire.GPU) string { return strconv.Itoa(gpu.Position) })
		}
	}
	remedy := "the program or a wrapper probably sets or drops CUDA_VISIBLE_DEVICES: leave that variable as gorun sets it"
	if found.IsShown {
		remedy = "if a rank needs several GPUs, ask for them with --gpus-per-rank"
	}
	message := fmt.Sprintf("%sruns %q (pid %d) on GPU %d, which %s, but %s; %s, or give --gpu-busy avoid or ignore to share the GPU",
		subject, found.Process.Name, found.Process.PID, found.GPU, found.Holder, given, remedy)
	s.abort(wire.Abort{Rank: id, Status: wire.StatusFailed, Text: message, Final: true, Started: true})
}

// rankOf returns the running rank that a process belongs to, or nil.
func (t *attempt) rankOf(pid int) *rank {
	top, found := proctree.ChildAbove(pid, os.Getpid())
	for _, r := range t.allRanks() {
		if found && top.BelongsTo(int(r.pid.Load())) {
			return r
		}
	}
	return nil
}
