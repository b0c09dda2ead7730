package wire

import "time"

// Relay, sent first in place of Setup, makes the agent run no job itself. It then carries channels, each of which is a
// byte stream to another agent on its host. Besides the messages of channels, it takes only Suspend and Resume.
type Relay struct{ HeartbeatTimeout time.Duration }

// A ChannelUpdate passes between the two ends of a channel, in both directions.
type ChannelUpdate struct {
	ID     int
	First  bool   // of the sender's updates. The launcher's first asks the relay for an agent that has no job
	Data   []byte `wire:"bulk"`
	Credit int    // bytes that the sender has read, and so has room for again
	End    bool   // the sender writes no more
	Closed bool   // the sender neither writes nor reads any more
	// Diagnostics comes with Closed. It is the end of the standard error of an agent that has exited.
	Diagnostics string
}
