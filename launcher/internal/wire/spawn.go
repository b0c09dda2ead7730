package wire

// A Spawn is a rank's request for more ranks. A Start answers it, or else the end of the attempt.
type Spawn struct {
	ID       int // from 1, on its host
	Rank     int
	Commands []Command
	Values   map[string]string // for the new ranks' PMI-1 store
	Detached bool              // they need not call MPI_Init
	Ignored  []string          // the keys of its MPI_Info that gorun does not follow
}

// A Command is one program of a Spawn.
type Command struct {
	Program
	Ranks int
	Hosts string // a list, as --host takes it; empty for any
	Path  string // more directories to look for it in
}

// StepPosition places a step among those of its attempt. The first has the zero value.
type StepPosition struct {
	World     int   // counts the steps before it
	FirstRank int   // counts their ranks; users see this step's ranks numbered from here
	Places    []int // for each of its hosts, the index among the attempt's hosts
}

// Spawned is the part of a Start that only a spawned step has. Every host of the attempt gets one, with or without ranks.
type Spawned struct {
	Programs []Program
	Values   map[string]string
	Earlier  [][]byte // the layouts of the steps before it, for a host that is new to the attempt
	Hosts    int      // the number of hosts that get this Start
	Answers  int      // the ID of the Spawn, if that came from this host
}
