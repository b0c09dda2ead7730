package wire

// A CleanStart reports a rank that has not joined the job, and has started a program without its variables.
type CleanStart struct {
	Rank  int
	Text  string // continues "rank 3 on node1 "
	State CleanStartState
	// Container is the command line of a container, if the program is in one. Its arguments may have told it what to do,
	// so it counts only if another rank has started one with the same line.
	Container string
}

// A CleanStartState says whether the rank could still join the job.
type CleanStartState int

// The values of CleanStartState.
const (
	MayYetJoin  CleanStartState = iota
	CannotJoin                  // the program has replaced the rank's first process
	ExitedAlone                 // the rank has exited with status 0
)
