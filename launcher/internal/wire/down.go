package wire

import (
	"io/fs"

	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// ToAgent is a message from the launcher.
type ToAgent interface{ down() }

// Setup is the first message. The agent answers Ready, after Missing if it lacks staged files.
type Setup struct {
	option.Ranks
	option.Supervision

	Programs []Program
	Host     string   // the launcher's own name
	Dir      string   // the launcher's
	Env      []string // laid over the host's
	// DropInherited says that the agent's own environment came from the launcher and is not to be passed on.
	DropInherited bool
	Files         []File
	Staging       Staging
	// Claimant is the same on all of a job's hosts, and for no other job. A rehearsal has none, and sees no claims.
	Claimant         string
	ExportInterfaces bool // other libraries are to keep to Interfaces too
	WantAddresses    bool
	NoGPU            bool // leave NVIDIA's driver alone
	Profile          bool // Go ranks record their calls

	OutputWindow int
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

// Staging says how the files to stage are to be placed.
type Staging struct {
	// Origin is the launcher's directory, with links resolved. Together with the launcher's host it selects the working directory.
	Origin string
	Trees  []string // the names of the directories that are staged as a whole
}

// A File is one file to stage.
type File struct {
	Name   string // where it goes, below the ranks' directory
	Source string // its absolute path on the launcher's host
	Size   int64
	Mode   fs.FileMode
	Hash   string // SHA-256, in hex
	Stamp  Stamp
}

// A FilePart continues the missing file whose turn it is. One with no Data ends it.
type FilePart struct {
	Data []byte `wire:"bulk"`
}

// Rediscover is a question between attempts, answered by Surveyed.
type Rediscover struct{}

// FindPort is a question, answered by Port.
type FindPort struct{}

// Start begins the envelope's step. It joins the host's attempt, or begins one if the last is Done.
type Start struct {
	Layout         []byte `wire:"bulk"` // packed, and the same bytes for every host
	Self           int    // this host's index into the layout's, or -1
	Oversubscribed bool   // ranks outnumber this machine's CPUs
	Rendezvous     *Rendezvous
	Secret         []byte
	Fabric         bootstrap.Fabric
	Route          bool   // ranks are to be told the machine
	Machine        []byte // a description that stands in for the discovered one
	Ranks          []Rank
	Spawned        *Spawned
	// Programs holds those of Ranks, by index, in a job of more than MaxSetupPrograms.
	Programs map[int]Program
}

// A Rendezvous says where the ranks of a PyTorch or JAX job find each other.
type Rendezvous struct {
	JAX       bool
	Address   string // of rank 0's host
	Port      int    // free there
	Interface string // this host's toward Address; empty in a job of one host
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

// Suspend stops the job's processes. No heartbeat is expected until Resume.
type Suspend struct{}

// Resume starts the heartbeats again, and is answered by Resuming. The processes stay stopped until Continue, because
// a Resume may reach a host that was cut off long after the job has restarted without that host.
type Resume struct{}

// Continue answers Resuming, and lets the job's processes go on.
type Continue struct{ Suspension int }

// Credit is bytes of output that the launcher has disposed of.
type Credit struct{ Bytes int }

// LongCredit answers Borrow.
type LongCredit struct{}

// Input is for the step's rank that reads standard input.
type Input struct {
	Data []byte `wire:"bulk"`
	End  bool
}

// PollStatus asks for the step's Pages.
type PollStatus struct{ Round uint64 }

// Inspect asks for a Report on the step.
type Inspect struct {
	ID     int
	Stacks stack.Depth // stack.PythonOnly is for frequent looks, and leaves out GPUs
	NCCL   bool        // ask its status service
}

// QueryActivity asks for the step's Activity.
type QueryActivity struct{}

// A Contact says how to reach a Go rank. It goes up when the rank publishes it, and down to answer a Lookup.
// A rank that runs several programs in turn joins once a generation.
type Contact struct {
	Generation int
	Rank       int
	Contact    string
}

// Wireup passes between an attempt's MPI servers and their hub, in both directions.
type Wireup struct {
	Data []byte `wire:"bulk"`
}

var downs = []ToAgent{
	Setup{}, FilePart{}, FindPort{}, Rediscover{},
	OpenProbePort{}, CloseProbePort{}, Probe{}, MeasureBandwidth{},
	Start{}, Stop{}, Signal{}, Suspend{}, Resume{}, Continue{},
	QueryUsage{}, Claim{}, ReleaseClaim{},
	Credit{}, LongCredit{}, Input{},
	PollStatus{}, Inspect{}, QueryActivity{}, Contact{}, Wireup{},
	ReadClock{}, ReadProfile{},
	QueryCode{}, ReadHash{}, FindResults{},
}

func (Setup) down()         {}
func (FilePart) down()      {}
func (FindPort) down()      {}
func (Rediscover) down()    {}
func (Start) down()         {}
func (Stop) down()          {}
func (Signal) down()        {}
func (Suspend) down()       {}
func (Continue) down()      {}
func (Resume) down()        {}
func (Credit) down()        {}
func (LongCredit) down()    {}
func (Input) down()         {}
func (PollStatus) down()    {}
func (QueryActivity) down() {}
func (Inspect) down()       {}
func (Contact) down()       {}
func (Wireup) down()        {}
