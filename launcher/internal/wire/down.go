package wire

import (
	"io/fs"
	"net/netip"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/wireup"
)

// Version changes whenever the messages do. It matters only with --agent, which may name another build.
const Version = 1

// Down is a message from the launcher. At most one field is set.
type Down struct {
	Setup    *Setup
	FilePart *FilePart
	Probe    *Probe
	FindPort bool // asks for Up.Port

	Start   *Start
	Stop    *Stop
	Signal  syscall.Signal // for each rank's first process
	Suspend bool           // stop the job's processes, and expect no heartbeat until Resume
	Resume  bool
	Inspect *Inspect
	Poll    uint64 // asks for Up.Pages, as this round

	Credit   int  // bytes of output that the launcher has disposed of
	Lent     bool // answers Up.Borrow
	Input    []byte
	InputEnd bool

	Contact *Contact
	Wireup  []byte
}

// Setup is the first message. The agent answers Ready, after Missing if it lacks staged files.
type Setup struct {
	Programs []Program
	Dir      string   // the launcher's
	Env      []string // laid over the host's
	// DropInherited says that the agent's own environment came from the launcher and is not to be passed on.
	DropInherited bool
	Files         []File
	Interfaces    []string
	WantAddresses bool
	Listen        bool // answer other agents' probes

	Grace            time.Duration
	HeartbeatTimeout time.Duration
	OutputWindow     int
	// PromptStdout and PromptStderr ask for unfinished lines to be sent without waiting for their end.
	PromptStdout, PromptStderr bool
	// Terminal, if set, is the size of the terminal that standard output leads to.
	Terminal *Terminal
}

// A Program is one command of the job.
type Program struct {
	Args   []string
	Env    []string
	Dir    string
	Staged *File // its executable, if that is among Setup.Files
}

// Terminal is the size of a terminal.
type Terminal struct{ Columns, Rows int }

// A File is one file to stage.
type File struct {
	Name   string // where it goes, below the ranks' directory
	Source string // its absolute path on the launcher's host
	Size   int64
	Mode   fs.FileMode
	Hash   string // SHA-256, in hex
}

// A FilePart continues the missing file whose turn it is. One with no Data ends it.
type FilePart struct{ Data []byte }

// A Probe asks the agent to connect to other agents. It answers Reached.
type Probe struct {
	Targets []Target
	Timeout time.Duration
}

// A Target is an agent that is listening for probes.
type Target struct {
	Addresses []netip.AddrPort
	Token     string
}

// Start begins an attempt at the job. It ends with Up.Done, after a Stop.
type Start struct {
	// Layout is a packed wireup.Layout, the same bytes for every host.
	Layout  []byte
	Self    int
	Crowded bool
	Torch   *wireup.Torch
	Secret  []byte
	Route   bool   // ranks are to be told the machine
	Machine []byte // a description that stands in for the discovered one
	Ranks   []Rank
}

// A Rank is one process to start.
type Rank struct {
	ID       int
	Program  int
	Env      []string
	Defaults []string // apply where the user set nothing
	CPUs     []int
	NUMA     []int
	GPUs     []GPU
	Stdin    bool
}

// A GPU is one of a rank's GPUs.
type GPU struct {
	Position int // in the host's topology.Machine
	UUID     string
}

// Stop ends the attempt's processes. The agent answers Stopping, then Gone, then Done.
type Stop struct {
	Reason string // empty after success
	Now    bool   // without grace
}

// Inspect asks for a Report.
type Inspect struct {
	ID     int
	Stacks bool
}

// A Contact says how to reach a Go rank. A rank that runs several programs in turn joins once a generation.
type Contact struct {
	Generation int
	Rank       int
	Contact    string
}
