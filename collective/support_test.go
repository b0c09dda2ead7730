package collective_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/internal/algorithm"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/collective/internal/inprocess"
	_ "github.com/gorun-hpc/gorun/collective/ucx"
	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/internal/rig/suite"
	"github.com/gorun-hpc/gorun/transport"
)

// jobTimeout ends a job that hangs, in time to say which.
const jobTimeout = 2 * time.Minute

// overUCX says that every job of these tests is to use UCX between its hosts.
var overUCX = bootstrap.Network(os.Getenv(bootstrap.NetworkVariable)) == bootstrap.NetworkUCX

// hostsOf reads a placement such as "aab", which has a letter for each rank's host.
func hostsOf(placement string) []int {
	var hostOf []int
	for _, letter := range placement {
		hostOf = append(hostOf, int(letter-'a'))
	}
	return hostOf
}

func jobOf(placement string) inprocess.Job {
	job := inprocess.Job{HostOf: hostsOf(placement), Config: core.DefaultConfig()}
	if overUCX {
		job.Config.Network = func(config transport.Config) (transport.Network, error) { return core.OpenUCX(config, nil) }
	}
	return job
}

// shrunk makes a few hundred bytes take the paths that are meant for megabytes.
func shrunk(job inprocess.Job) inprocess.Job {
	job.Config.Sizes = algorithm.Sizes{Piece: 200, Segment: 1000, Chunk: 300, Whole: 100, Direct: 400, Stream: 2000, Rail: 200, Rooted: 400}
	job.Config.OfferFrom = 150
	return job
}

func forcing(t testing.TB, job inprocess.Job, algorithms string) inprocess.Job {
	var err error
	if job.Config.Forced, err = algorithm.ParseForced(algorithms); err != nil {
		t.Fatal(err)
	}
	return job
}

func try(t testing.TB, job inprocess.Job, rank func(c *collective.Comm) error) error {
	ctx, cancel := context.WithTimeout(t.Context(), jobTimeout)
	defer cancel()
	return job.Run(ctx, asComm(rank))
}

func asComm(rank func(c *collective.Comm) error) func(*core.Comm) error {
	return func(c *core.Comm) error { return rank((*collective.Comm)(c)) }
}

func mustRun(t testing.TB, job inprocess.Job, rank func(c *collective.Comm) error) {
	t.Helper()
	if err := try(t, job, rank); err != nil {
		t.Fatal(err)
	}
}

// onEachTransport runs two ranks that talk through shared memory, with and without single copies, and through TCP.
func onEachTransport(t *testing.T, rank func(c *collective.Comm) error) {
	t.Helper()
	staged := jobOf("aa")
	staged.Config.SingleCopy = false
	for name, job := range map[string]inprocess.Job{"shm": jobOf("aa"), "shm staged": staged, "tcp": jobOf("ab")} {
		t.Run(name, func(t *testing.T) { mustRun(t, job, rank) })
	}
}

var pattern = suite.Pattern

func expect[T comparable](what string, got, want []T) error { return suite.Expect(what, got, want) }

// says returns nil if err mentions every phrase.
func says(err error, phrases ...string) error {
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			return fmt.Errorf("got error %q, want one that says %q", fmt.Sprint(err), phrase)
		}
	}
	return nil
}
