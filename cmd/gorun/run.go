package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/options"
	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher"
)

// reportStart matches the start of a report. Any other file that is not empty is not overwritten.
const reportStart = `^\s*\{\s*"version":\s*\d+,\s*"status":\s*\d+,\s*"cause":`

func runCommand() options.Command {
	return options.Command{
		Operands: "PROGRAM [args] [: [flags] PROGRAM [args]]...", Summary: "run a job", Shared: options.AllFlags, Detachable: true,
		Run:    func(_ context.Context, inv *options.Invocation) error { return runJob(inv, inv.CheckRunnable()) },
		Refuse: runJob,
	}
}

// runJob runs the job, unless there is a refusal. Either way, --report and --output-dir say how it ended.
func runJob(inv *options.Invocation, refusal error) error {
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
