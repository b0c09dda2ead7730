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
	// NextTicket is higher than the ticket of every job that holds a claim or waits here.
	NextTicket int64
	// LostPlace says that the job was suspended while it waited. It cannot wait again until it has sent LeaveQueue.
	LostPlace bool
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
	Ticket     int64
}

// ClaimResult is zero if the Claim succeeded. Otherwise the job holds nothing on the host.
type ClaimResult struct {
	LostRace bool   // another job has claimed part of it since the last Usage
	Problem  string // why no claim can be made there
}

// Wait takes or renews the job's place in the host's queue. The place lapses unless it is renewed within a few seconds.
// It is a question, which WaitResult answers when the job should ask for Usage again, or after a second.
type Wait struct {
	Ticket int64
	GPUs   []int // those that the job could use
	Count  int   // the most of them that it could use at once
	Total  int   // as in Waiter
}

// WaitResult says whether GPUs may have become available to the job since the last Usage.
type WaitResult struct{ Changed bool }

// LeaveQueue gives up the job's place in the host's queue.
type LeaveQueue struct{}
