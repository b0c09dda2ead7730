package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/driver"
	"github.com/gorun-hpc/gorun/launcher/internal/gpuview"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/option"
	"github.com/gorun-hpc/gorun/mapping"
)

// GPUsOptions changes what [ShowGPUs] does. JSON chooses that format, and Watch keeps the view live until the context ends.
// Wait is how long a host may take to answer before it is shown as unreachable, and is 2 s by default.
type GPUsOptions = gpuview.Options

// ShowGPUs writes what every GPU of the job's hosts is doing, who holds it, and which jobs wait. It claims nothing.
// A host that cannot be reached is shown as such, and is an error only if all are.
func ShowGPUs(ctx context.Context, w io.Writer, job Job, options GPUsOptions) error {
	options.Wait = cmp.Or(options.Wait, gpuview.DefaultWait)
	return driver.Do(ctx, prepare.Job(job), func(s *driver.Session) error {
		contacts, err := s.Job.Placement.AllHosts()
		if err != nil {
			return err
		}
		return gpuview.Show(s.Ctx, w, s.Hosts, contacts, options)
	})
}

// eachConnectTimeout is shorter than a job's, because the command starts nowhere until every host is ready or given up.
const eachConnectTimeout = 10 * time.Second

// RunOnEachHost runs the job's one program once on each of its hosts, with no GPU and no input. Lines of output are tagged
// with their hosts, and folded. A host that is down, lacks the program or fails holds up no other, but makes the result an [*Error].
func RunOnEachHost(ctx context.Context, job Job) error {
	if len(job.Programs) > 1 {
		return errors.New("each runs one program; after --, a ':' is an ordinary argument")
	}
	hosts, err := prepare.Job(job).WithDefaults().Placement.AllHosts()
	if err != nil {
		return err
	}
	for i, h := range hosts {
		hosts[i] = hostfile.Host{Name: h.Name, User: h.User, Port: h.Port, Slots: 1}
	}
	policy := mapping.Policy{PerUnit: 1, NoGPU: true, BindTo: mapping.BindNone}
	job.Placement = mapping.Request{Hosts: hosts, ContactAll: true, Policy: policy}
	job.ConnectTimeout = cmp.Or(job.ConnectTimeout, eachConnectTimeout)
	job.Stdin, job.MPI, job.Show = nil, option.MPINone, option.ShowNothing
	job.KeepGoing, job.MaxRestarts, job.StallWarning = true, 0, -1
	job.SkipHostsLackingProgram, job.AllowDifferentPrograms = true, true
	job.FoldOutput, job.TagByHost = true, true

	result, err := RunWithResult(ctx, job)
	if len(result.Attempts) == 0 || !slices.Contains([]Cause{CauseSuccess, CauseExit, CauseSignal, CauseHostLost}, result.Cause) {
		return err
	}
	failure, _ := errors.AsType[*Error](err)
	return eachVerdict(hosts, result.Attempts[0].Hosts, failure)
}

// eachVerdict names the hosts on which the command did not succeed, or returns nil. ran holds the name of each rank's host.
func eachVerdict(all []hostfile.Host, ran []string, failure *Error) error {
	var failed, skipped, lines []string
	status, rank := wire.StatusHost, 0
	for _, h := range all {
		if rank == len(ran) || ran[rank] != h.Name {
			skipped = append(skipped, h.String())
			continue
		}
		if failure != nil && blames(failure, rank, h) {
			failed = append(failed, h.String())
		}
		rank++
	}
	if failure != nil {
		status, lines = failure.Status, append(lines, "failed on "+text.Hosts(failed))
	}
	if skipped != nil {
		lines = append(lines, "did not run on "+text.Hosts(skipped))
	}
	if lines == nil {
		return nil
	}
	succeeded := len(ran) - len(failed)
	return NewError(status, fmt.Errorf("succeeded on %d of %s; %s", succeeded, text.Plural(len(all), "host"), strings.Join(lines, "; ")))
}

// blames reports whether a job's failure includes that of a rank, or the loss of its host.
func blames(f *Error, rank int, h hostfile.Host) bool {
	lostFirst := f.Cause == CauseHostLost && f.Host == h.Name
	return f.Rank == rank || slices.Contains(f.AlsoFailed, rank) || lostFirst || slices.Contains(f.AlsoLost, h.String())
}
