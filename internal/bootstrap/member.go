// Package bootstrap joins a rank to its job, and defines what a rank and its agent say to each other.
package bootstrap

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/internal/status"
)

// ErrJobEnded is the cause of a Link's end when the job has failed elsewhere, or its launcher has gone.
var ErrJobEnded = errors.New("the job has ended")

func goneError(who string, cause error) error {
	return status.WithKind(errors.Join(ErrJobEnded, cause), who+" is gone: "+cause.Error())
}

// A Job is what every rank of one host is told when it joins.
type Job struct {
	Hosts  []string // as the user wrote them
	HostOf []int    // each rank's index into Hosts; its length is the job's size
	Secret []byte   // proves membership to peers on other hosts

	// Oversubscribed says that ranks outnumber the CPUs of this machine, so waits must not spin.
	Oversubscribed bool
	// Interfaces holds the names and CIDR prefixes that traffic between hosts may use. Empty means choose.
	Interfaces []string
	// Addresses holds this host's addresses on those interfaces, so that not every rank need ask the kernel and the drivers.
	// It may be empty.
	Addresses []hostnet.Address `json:",omitempty"`
	// SilenceTimeout is how long a connection between hosts may go unanswered before it counts as broken. Zero means no limit.
	SilenceTimeout time.Duration `json:",omitempty"`
	Fabric         Fabric        `json:",omitzero"`
	// Machine is this host in topology's JSON. It is empty unless rings and trees should follow the routes between GPUs.
	Machine json.RawMessage `json:",omitempty"`
	// GPUs holds each local rank's first GPU, as an index into Machine's.
	GPUs []int `json:",omitempty"`
}

// HostName returns the name of a rank's host.
func (j *Job) HostName(rank int) string { return j.Hosts[j.HostOf[rank]] }

// RankName names a rank in a message, as in "rank 3 on node1".
func (j *Job) RankName(rank int) string { return fmt.Sprintf("rank %d on %s", rank, j.HostName(rank)) }

// A Member is one rank's place in a job. Its files are the caller's to close.
type Member struct {
	Job
	Rank int
	// Memory is one memfd for all ranks of the host. It starts empty; ranks grow it and never shrink it.
	Memory *os.File
	// Status holds a page for each local rank, which the agent reads. It is nil if there is no agent.
	Status *os.File
	// Profile holds a region for each local rank to record its calls in. It is nil without --profile.
	Profile *os.File
	Link    Link
}

// A Link is a rank's connection to whatever launched the job. Its methods may be called from several goroutines.
type Link interface {
	// Publish tells peers how to reach this rank. In a job of several hosts every rank calls it, once.
	Publish(contact string) error
	// Lookup returns what a rank published, waiting until it has.
	Lookup(ctx context.Context, rank int) (string, error)
	// Abort asks for the whole job to end, and returns once the reason is on its way.
	Abort(reason error)
	// Alive ends when the job has failed or the link is lost; context.Cause says why.
	Alive() context.Context
	// Leave records that this rank finished properly, and closes the link.
	Leave() error
}
