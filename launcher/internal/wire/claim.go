package wire

// Look is a question, answered by Usage.
type Look struct{}

// Release ends the job's claim on the host.
type Release struct{}

// Usage is what others are doing on a host.
type Usage struct {
	GPUs   []byte // a topology.Use for each GPU, as JSON; empty if none is busy or under MPS
	Claims []Held
}

// Held is another job's claim.
type Held struct {
	Holder string
	PID    int   // of its agent
	GPUs   []int // positions in the host's topology.Machine
	CPUs   []int
}

// A Claim replaces the job's claim on the host. It is a question, answered by Claimed.
type Claim struct {
	GPUs, CPUs []int
	Borrowed   []int // CPUs that ranks are to leave when another job claims them
	Regardless bool  // of what others hold
}

// Claimed says how a Claim fared. Unless it was taken, the job holds nothing on the host.
type Claimed struct {
	Overtaken bool   // another job has claimed part of it since the last Usage
	Problem   string // why no claim can be made there
}

func (Look) down()    {}
func (Release) down() {}
func (Claim) down()   {}
func (Usage) up()     {}
func (Claimed) up()   {}
