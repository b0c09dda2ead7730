package wire

// QueryUsage asks what other jobs and programs are using on the host. It is a question, answered by Usage.
type QueryUsage struct{}

// ReleaseClaim ends the job's claim on the host.
type ReleaseClaim struct{}

// Usage is what others are doing on a host.
type Usage struct {
	GPUs   []byte // a topology.Use for each GPU, as JSON; empty if none is busy or under MPS
	Claims []OtherClaim
}

// OtherClaim is another job's claim.
type OtherClaim struct {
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
