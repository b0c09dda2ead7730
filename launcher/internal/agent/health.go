package agent

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/monitor"
	"github.com/gorun-hpc/gorun/launcher/internal/health"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

const (
	// healthCheckTimeout leaves room for the longest common test, dcgmi diag at level 3, which takes a quarter of an hour.
	healthCheckTimeout = 30 * time.Minute
	// maxCheckLine is how much of the last line of a failed check is sent.
	maxCheckLine = 200
)

// applyHealth returns what is wrong with a machine's cards, and gives a Fault to those that the job must not use.
func (h *hardware) applyHealth(machine *topology.Machine, setup *wire.Setup) []health.Finding {
	var findings []health.Finding
	for i, gpu := range machine.GPUs {
		if earlier, ok := h.unusable.Load(gpu.UUID); ok && gpu.Fault == "" {
			findings = append(findings, earlier.(health.Finding).On(i, gpu.UUID))
		}
	}
	findings = append(findings, monitor.Survey(machine, setup.SurveyHealth)...)
	for _, f := range findings {
		if gpu := &machine.GPUs[f.GPU]; f.Unusable() && gpu.Fault == "" && !setup.UseFaultyGPUs {
			gpu.Fault = f.Text() + ": " + f.Remedy
			if !setup.SurveyHealth {
				gpu.Fault += "; --use-faulty-gpus gives it out anyway"
			}
		}
	}
	return findings
}

// reportFindings tells the launcher of findings, and keeps the cards that they make unusable from later plans.
func (j *job) reportFindings(findings []health.Finding) {
	for _, f := range findings {
		if f.Unusable() && f.UUID != "" {
			j.agent.hardware.unusable.LoadOrStore(f.UUID, f)
			j.agent.hardware.latest.Store(nil)
		}
	}
	j.conn.Send(wire.Findings{Findings: findings})
}

// watchHardware has the attempt's monitor follow what a new step uses. It does not wait for that to begin, which takes
// far less time than a rank needs to start CUDA.
func (t *attempt) watchHardware(s *step) {
	var gpus []topology.GPU
	for _, r := range s.ranks {
		for _, gpu := range r.GPUs {
			gpus = append(gpus, s.host.gpu(gpu))
		}
	}
	t.monitor.WatchGPUs(gpus)
	if len(t.steps) == 0 && len(s.layout.Hosts) > 1 {
		t.monitor.WatchPorts()
	}
}

// needsVerdict reports whether the launcher, if it is still there, must decide why the attempt has ended.
func (t *attempt) needsVerdict() bool {
	return t.job.ctx.Err() == nil && (t.stop.first.Reason != "" || t.failedAt.Load() != nil)
}

// gpu returns the description of a rank's GPU. That is zero for one that was declared and not discovered.
func (h *host) gpu(planned wire.GPU) topology.GPU {
	i := slices.IndexFunc(h.machine.GPUs, func(gpu topology.GPU) bool { return gpu.UUID == planned.UUID })
	if i < 0 || planned.UUID == "" {
		return topology.GPU{}
	}
	return h.machine.GPUs[i]
}

// checkHealth runs a site's test with the ranks' directory and environment, and returns how it failed, or "".
// It can use os/exec because no attempt is under way, and so nothing else reaps children.
func (j *job) checkHealth(check wire.CheckHealth) string {
	asked := wire.Program{Args: []string{"/bin/sh"}}
	if check.GPUs != nil {
		asked.Env = []string{"CUDA_VISIBLE_DEVICES=" + strings.Join(check.GPUs, ",")}
	}
	shell := j.host.Load().resolver.Resolve(asked)
	if shell.Problem.Status != 0 {
		return shell.Problem.Text
	}
	ctx, cancel := context.WithTimeout(j.ctx, healthCheckTimeout)
	defer cancel()
	var output lastLine
	command := exec.CommandContext(ctx, shell.Path, "-c", check.Command)
	command.Dir, command.Env, command.Stdout, command.Stderr = shell.Dir, shell.Entries, &output, &output
	command.SysProcAttr, command.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, helperDelay
	err := withLoginSlack(command.Run)
	if command.Process != nil {
		_ = syscall.Kill(-command.Process.Pid, syscall.SIGKILL) // what it has left would count as the job's
	}
	var problem string
	switch exit, exited := errors.AsType[*exec.ExitError](err); {
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return ""
	case ctx.Err() != nil:
		problem = fmt.Sprintf("it had not ended after %v", healthCheckTimeout)
	case exited:
		problem = "it " + wire.DescribeExit(exit.Sys().(syscall.WaitStatus))
	default:
		problem = err.Error()
	}
	if line := output.String(); line != "" {
		problem += ": " + line
	}
	return problem
}

// lastLine keeps the end of what is written to it.
type lastLine struct{ tail []byte }

func (l *lastLine) Write(p []byte) (int, error) {
	const kept = 4096
	l.tail = append(l.tail, p...)
	l.tail = l.tail[max(len(l.tail)-kept, 0):]
	return len(p), nil
}

// String returns the last line that is not blank, in a form that is safe on a terminal.
func (l *lastLine) String() string {
	all := strings.TrimSpace(string(l.tail))
	return text.Masked(text.Shorten(strings.TrimSpace(all[strings.LastIndexByte(all, '\n')+1:]), maxCheckLine))
}
