package bootstrap

// Version numbers everything that a rank and its agent share: the messages in this file, the layouts of the status
// page and of the profile's memory, and the values of status.Kind. Raise it when any of them changes.
// The agent refuses a rank of any other version, and tells the user to rebuild the program.
const Version = 2

// AgentVariable names the environment variable that holds the agent's socket.
const AgentVariable = "GORUN_AGENT"

// A Request is one line of JSON from a rank. One field is set, and the first line sets Join.
type Request struct {
	Join    *Hello  `json:",omitempty"`
	Publish *string `json:",omitempty"`
	Lookup  *int    `json:",omitempty"`
	Abort   *string `json:",omitempty"`
	Advise  *string `json:",omitempty"`
	Stacks  *string `json:",omitempty"` // answers Reply.WantStacks
	Leave   bool    `json:",omitempty"`
}

// Hello says who is joining.
type Hello struct {
	Version int
	Rank    int
}

// A Reply is one line of JSON from the agent. Before the first one the agent sends a single
// newline, which carries the descriptors of Member.Memory, Status and any Profile if the rank is welcome.
type Reply struct {
	Welcome    *Job     `json:",omitempty"`
	Contact    *Contact `json:",omitempty"`
	Failure    string   `json:",omitempty"` // why the rank was refused, or why the job is ending
	WantStacks bool     `json:",omitempty"`
	Ack        bool     `json:",omitempty"` // answers Abort and Leave
}

// A Contact answers a lookup.
type Contact struct {
	Rank    int
	Contact string
}
