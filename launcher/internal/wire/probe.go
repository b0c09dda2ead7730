package wire

import (
	"net/netip"
	"time"

	"github.com/gorun-hpc/gorun/internal/hostnet"
)

// OpenProbePort asks the agent to listen for other agents' probes. It is a question, answered by ProbePort.
type OpenProbePort struct{}

// A ProbePort is where an agent listens for probes, or the reason why it cannot.
type ProbePort struct {
	Number       uint16
	Token        string // what the agent tells each caller, to show which agent it has reached
	BandwidthKey string // lets a caller send data
	Problem      string
}

// CloseProbePort undoes OpenProbePort.
type CloseProbePort struct{}

// A Probe asks the agent to connect to other agents. It is a question, answered by ProbeResults.
type Probe struct {
	Targets []Target
	Timeout time.Duration
}

// A Target is an agent that is listening for probes.
type Target struct {
	Addresses []netip.AddrPort
	Token     string
}

// MeasureBandwidth asks the agent to send another agent as much as a link carries, for about half a second. It is a
// question, answered by Bandwidth.
type MeasureBandwidth struct {
	Link       hostnet.Link
	Port       uint16
	Token, Key string
}

// ProbeResults says, for each target of a Probe, what went wrong or "".
type ProbeResults struct{ Problems []string }

// Bandwidth is the bytes a second that arrived, or the reason why none did.
type Bandwidth struct {
	Speed   float64
	Problem string
}

// FindPort asks for a free TCP port. It is a question, answered by Port.
type FindPort struct{}

// A Port is a TCP port that was free just now, or the reason why none was.
type Port struct {
	Number  int
	Problem string
	// AgentStore says that the agent will serve PyTorch's store there.
	AgentStore bool
}
