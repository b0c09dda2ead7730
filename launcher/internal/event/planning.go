package event

import (
	"fmt"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/option"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/planfmt"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// PlanChosen holds the plan of a job's first attempt.
type PlanChosen struct {
	Plan *mapping.Plan
	Show option.Show
}

func (e PlanChosen) Text() string {
	var table strings.Builder // writing to it cannot fail
	switch {
	case e.Show == option.ShowRanks:
		_ = planfmt.WriteTable(&table, e.Plan)
	case e.Show == option.ShowSummary && e.Plan.HasGPUs():
		_ = planfmt.WriteSummary(&table, e.Plan)
	}
	return table.String()
}

// PlannerNote is one of a plan's notes.
type PlannerNote struct{ Note string }

func (e PlannerNote) Text() string { return note("%s", e.Note) }

// PlanChanged lists how a restart's plan differs from the one before.
type PlanChanged struct{ Changes []string }

func (e PlanChanged) Text() string {
	return note("the mapping has changed:\n  %s", strings.Join(e.Changes, "\n  "))
}

// HostsLeftOut names hosts that the job does without.
type HostsLeftOut struct {
	Hosts   []string
	Problem string
}

func (e HostsLeftOut) Text() string {
	return note("going on without %s: %s", text.List(e.Hosts), e.Problem)
}

// WaitingForCards says why the job cannot have its GPUs yet. The job has its place in line on every host by then.
type WaitingForCards struct {
	Cause  string
	Ahead  int    // the jobs that wait for some of its hosts, and came earlier
	Script string // if set, the job is refused if this or any other of its code changes meanwhile
}

func (e WaitingForCards) Text() string {
	cause := e.Cause
	if e.Script != "" {
		cause += fmt.Sprintf("\n  do not change %q or the code that it uses until the job starts, or the job will be refused", e.Script)
	}
	if e.Ahead == 0 {
		return note("waiting, as %s", cause)
	}
	return note("waiting behind %s, as %s", text.Plural(e.Ahead, "earlier job"), cause)
}

// WaitEnded follows WaitingForCards once the job has its GPUs.
type WaitEnded struct{ Waited time.Duration }

func (e WaitEnded) Text() string {
	return note("got its GPUs after waiting %v", e.Waited.Round(100*time.Millisecond))
}

// ClaimSkipped names hosts on which the job runs without a claim.
type ClaimSkipped struct {
	Hosts []string
	Cause string
}

func (e ClaimSkipped) Text() string {
	return note("%s: other jobs may take the same GPUs and cores, as gorun cannot claim them: %s", text.List(e.Hosts), e.Cause)
}

// DirectoryMissing names hosts whose ranks cannot start in gorun's directory, with their agents' explanation.
type DirectoryMissing struct {
	Hosts       []string
	Explanation string
}

func (e DirectoryMissing) Text() string { return note("%s: %s", text.List(e.Hosts), e.Explanation) }

// FileStuck says that gorun has stopped waiting for a file on its own host.
type FileStuck struct{ Cause string }

func (e FileStuck) Text() string { return note("%s", e.Cause) }

// ShownRankMissing says that --show-ranks names a rank that the job does not have.
type ShownRankMissing struct{ Rank, Size int }

func (e ShownRankMissing) Text() string {
	return note("--show-ranks names rank %d, but the job's ranks are 0 to %d", e.Rank, e.Size-1)
}

// SparesWithoutRestarts says that spare hosts help only at the first start.
type SparesWithoutRestarts struct{}

func (SparesWithoutRestarts) Text() string {
	return note("without --max-restarts the job does not start again after a failure")
}

// A Suspect is hardware that may have caused a failure.
type Suspect struct {
	Name   string // as --exclude takes it
	Reason string // continues "avoiding node2, "
}

// SuspectsAvoided names the hardware that a restart does without.
type SuspectsAvoided struct{ Suspects []Suspect }

func (e SuspectsAvoided) Text() string {
	return note("avoiding %s", text.Join(e.Suspects, "; and ", func(s Suspect) string { return s.Name + ", " + s.Reason }))
}

// HardwareOnTrial names hardware that a restart does without although nothing was found wrong with it.
type HardwareOnTrial struct{ Names []string }

func (e HardwareOnTrial) Text() string {
	return note("trying without %s, where the job failed twice in a row, to see whether the failure follows the rank; nothing was found wrong there",
		strings.Join(e.Names, ", "))
}

// RendezvousChosen says where a host's ranks find rank 0.
type RendezvousChosen struct {
	Host, Address, Interface string
	Port                     int
}

func (e RendezvousChosen) Text() string {
	return note("%s: ranks meet at %s, port %d, through %s", e.Host, e.Address, e.Port, e.Interface)
}

// RankSpawned says where a rank that MPI_Comm_spawn asked for is placed.
type RankSpawned struct {
	Rank Rank
	CPUs topology.CPUSet
}

func (e RankSpawned) Text() string {
	where := e.Rank.String()
	if !e.CPUs.IsEmpty() {
		where += fmt.Sprintf(", on CPUs %v", e.CPUs)
	}
	return note("spawning %s", where)
}

// SpawnKeyIgnored names a key of an MPI_Info that has no effect.
type SpawnKeyIgnored struct{ Key string }

func (e SpawnKeyIgnored) Text() string {
	return note("MPI_Comm_spawn: ignoring the MPI_Info key %q; gorun follows host, wdir and path", e.Key)
}

// SpawnMayHang warns of a fault in MPICH, and names the variable that avoids it.
type SpawnMayHang struct{ Setting string }

func (e SpawnMayHang) Text() string {
	return note("MPI_Comm_spawn: the first new rank is not on its parent's host, which makes MPICH 5.0 hang if it uses UCX; "+
		"if the job stands still, add -x %s", e.Setting)
}

// SlowHealthCheck says what a job that has yet to start is waiting for.
type SlowHealthCheck struct{ Hosts []string }

func (e SlowHealthCheck) Text() string {
	return note("waiting for --health-check on %s", text.List(e.Hosts))
}
