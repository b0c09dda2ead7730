package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher"
)

const reportStart = `^\s*\{\s*"version":\s*\d+,\s*"status":\s*\d+,\s*"cause":`

// withRecords does the work of running a job, and sees that --report and --output-dir say how it ended.
// Work that fails without setting inv.result has started no rank.
func (inv *invocation) withRecords(work func() error) error {
	report, err := inv.reserveReport()
	if err == nil {
		err = work()
	}
	if err != nil && inv.result.Cause == "" {
		inv.job.HandleSignals = true
		inv.result, err = launcher.Refuse(inv.ctx, inv.job, err)
	}
	if report == nil {
		return err
	}
	return errors.Join(err, inv.writeReport(report, err))
}

// reserveReport returns nil if no report is to be written.
func (inv *invocation) reserveReport() (*userfile.Result, error) {
	if inv.reportPath == "" {
		return nil, nil
	}
	var report userfile.Result
	err := inv.interruptibly(func(ctx context.Context) (err error) {
		report, err = userfile.Reserve(ctx, inv.reportPath, userfile.Kind{Name: "report", Start: regexp.MustCompile(reportStart)})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("--report %s: %w", inv.reportPath, err)
	}
	return &report, nil
}

// writeReport fails with the status of the job's own failure, if it has one.
func (inv *invocation) writeReport(report *userfile.Result, jobErr error) error {
	if inv.result.Cause == launcher.CauseStopped { // the user should not have to send a second signal
		inv.cancel(errors.New("the job was stopped"))
	}
	err := inv.interruptibly(func(ctx context.Context) error { return report.Write(ctx, inv.result.WriteJSON) })
	if err == nil {
		return nil
	}
	status := statusFailed
	if jobErr != nil {
		status = launcher.ExitStatus(jobErr)
	} else if interruption, ok := errors.AsType[*launcher.Error](err); ok {
		status = interruption.Status
	}
	return launcher.NewError(status, fmt.Errorf("cannot write the report to %s: %w", inv.reportPath, err))
}
