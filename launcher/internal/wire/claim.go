package wire

import "time"

// QueryUsage asks what other jobs and programs are using on the host. It is a question, answered by Usage.
type QueryUsage struct{}

// ReleaseClaim ends the job's claim on the host.
type ReleaseClaim struct{}

// Usage is what others are doing on a host.
type Usage struct {
	GPUs   []byte // a topology.Use for each GPU, as JSON; empty if none is busy or under MPS
	Claims []OtherClaim
	// Waiters are the jobs that wait for GPUs, with the first in line first.
	Waiters []Waiter
}

// OtherJob says which job holds a claim or waits. Its texts are safe to show on a terminal.
type OtherJob struct {
	ID     string // the same on all of its hosts
	User   string
	Name   string        // from --name; it may be empty
	Age    time.Duration // how long it has held its claim or waited, by the host's clock; 0 if unknown
	Ticket int64         // its place in line, which is the same on all of its hosts. Lower ones go first
}

// A Waiter is another job that waits for GPUs.
type Waiter struct {
	OtherJob
	Holder   string
	Total    int   // how many GPUs it needs on all of its hosts together
	Reserved []int // the positions of the unclaimed GPUs that are kept for it
}

// OtherClaim is another job's claim.
type OtherClaim struct {
	OtherJob
	Holder string
	PID    int   // of its agent
	GPUs   []int // positions in the host's topology.Machine
	CPUs   []int
}

// A Claim replaces the job's claim on the host. It is a question, answered by ClaimResult.
type Claim struct {
	GPUs, CPUs []int
	Borrowed   []int // CPUs that ranks are to leave when another job claims them
	Force      bool  // take the claim even if other jobs hold part of it
}

// ClaimResult is zero if the Claim succeeded. Otherwise the job holds nothing on the host.
type ClaimResult struct {
	LostRace bool   // another job has claimed part of it since the last Usage
	Problem  string // why no claim can be made there
}
