package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/options"
	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/planfmt"
)

// reportStart matches the start of a report. Any other file that is not empty is not overwritten.
const reportStart = `^\s*\{\s*"version":\s*\d+,\s*"status":\s*\d+,\s*"cause":`

// jobBallastSize is memory that is never touched, and that makes the garbage collector wait for as much garbage. The SSH client
// allocates every packet, so output would start a collection every 2 MB. A higher GOGC would multiply a large job's memory.
const jobBallastSize = 16 << 20

// jobBallastDelay lets a small job start first, because allocating the ballast itself starts a collection.
const jobBallastDelay = 50 * time.Millisecond

func runCommand() options.Command {
	return options.Command{
		Operands: "PROGRAM [args] [: [flags] PROGRAM [args]]...", Shared: options.AllFlags, Detachable: true,
		Summary: "run a parallel job on one host or many, with a GPU for each rank",
		Examples: []string{
			"gorun --nproc-per-node 2 --gpu-busy wait train.py",
			"gorun -H node1,node2 --nproc-per-node gpu --sync --detach train.py",
			"gorun --hostfile nodes.txt -n 16 ./mpi_app",
		},
		Common: []string{
			"host", "hostfile", "nproc-per-node", "nnodes", "np", "gpu-busy", "gpu-memory", "sync", "fetch", "export",
			"detach", "name", "tag-output", "output-dir", "timeout", "hang-timeout", "max-restarts", "spares",
		},
		Run:    func(_ context.Context, inv *options.Invocation) error { return runJob(inv, inv.CheckRunnable()) },
		Refuse: runJob,
	}
}

// runJob runs the job, unless there is a refusal. Either way, --report and --output-dir say how it ended.
func runJob(inv *options.Invocation, refusal error) error {
	ballast := make(chan []byte, 1)
	time.AfterFunc(jobBallastDelay, func() { ballast <- make([]byte, jobBallastSize) })
	defer runtime.KeepAlive(ballast)
	inv.Job.HandleSignals = true
	inv.Job.Placement.Policy.AutoWaits = inv.DetachedID != ""
	report, err := reserveReport(inv)
	err = cmp.Or(err, refusal)
	var result launcher.Result
	if err == nil {
		beginRecord(inv, nil)
		result, err = launcher.RunWithResult(inv.Files.Context(), inv.Job)
	}
	if err != nil && result.Cause == "" { // no rank was started
		result, err = launcher.Refuse(inv.Files.Context(), inv.Job, err)
	}
	if report == nil {
		return err
	}
	return errors.Join(err, writeReport(inv, report, result, err))
}

// reserveReport makes sure, before the job, that the report can be written. It returns nil without --report.
func reserveReport(inv *options.Invocation) (*userfile.Result, error) {
	if inv.ReportPath == "" {
		return nil, nil
	}
	var report userfile.Result
	err := inv.Files.Do(func(ctx context.Context) (err error) {
		report, err = userfile.Reserve(ctx, inv.ReportPath, userfile.Kind{Name: "report", Start: regexp.MustCompile(reportStart)})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("--report %s: %w", inv.ReportPath, err)
	}
	return &report, nil
}

// writeReport writes the result. If that fails after the job has failed, the error keeps the job's status.
func writeReport(inv *options.Invocation, report *userfile.Result, result launcher.Result, jobErr error) error {
	if result.Cause == launcher.CauseStopped { // the user should not have to send a second signal
		inv.Files.Cancel(errors.New("the job was stopped"))
	}
	err := inv.Files.Do(func(ctx context.Context) error { return report.Write(ctx, result.WriteJSON) })
	if err == nil {
		return nil
	}
	status := statusFailed
	if jobErr != nil {
		status = launcher.ExitStatus(jobErr)
	} else if interruption, ok := errors.AsType[*launcher.Error](err); ok {
		status = interruption.Status
	}
	return launcher.NewError(status, fmt.Errorf("cannot write the report to %s: %w", inv.ReportPath, err))
}

func mapCommand() options.Command {
	var format string
	var offline bool
	return options.Command{
		Name: "map", Operands: "[PROGRAM...]", Summary: "show where ranks would run, and start none", Shared: options.AllFlags,
		Examples: []string{"gorun map --hostfile nodes.txt -n 16 --map-by node"},
		Common:   []string{"host", "hostfile", "np", "ntasks-per-node", "map-by", "bind-to"},
		Flags: []flags.Flag{
			formatFlag(&format, "a line for each rank or each host, or data", "table", "summary", "json", "toml"),
			{Name: "offline", Help: "plan without contacting any host", Set: flags.Bool(&offline)},
		},
		Run: func(ctx context.Context, inv *options.Invocation) error {
			return printPlan(ctx, inv.Job, format, offline)
		},
	}
}

func printPlan(ctx context.Context, job launcher.Job, format string, offline bool) error {
	job.Programs = nil // a plan does not depend on them, and they need not be built yet
	job.Offline = offline || (job.Topology != nil && job.Method != launcher.MethodLocal)
	if job.Offline { // collecting garbage would waste time: nearly all that planning allocates is still in use when it ends
		debug.SetGCPercent(-1)
		debug.SetMemoryLimit(2 << 30)
	}
	plan, err := launcher.Plan(ctx, job)
	if err != nil {
		return err
	}
	writers := map[string]func(io.Writer, *mapping.Plan) error{
		"table": planfmt.WriteTable, "summary": planfmt.WriteSummary, "json": planfmt.WriteJSON, "toml": planfmt.WriteTOML,
	}
	return writers[format](stdout, plan)
}
