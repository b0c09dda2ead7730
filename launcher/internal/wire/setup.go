package wire

import (
	"time"

	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/launcher/internal/health"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// Setup is the first message of a job. The agent answers with Ready, once it has the staged files.
type Setup struct {
	option.Ranks
	option.Supervision

	Programs []Program
	Host     string   // the name of the launcher's host
	Dir      string   // the launcher's working directory
	Env      []string // overrides the host's own variables
	// DropInherited says that the agent's own environment came from the launcher and is not to be passed on.
	DropInherited bool
	Staging       *Staging // nil if the job stages nothing
	// Claimant is the same on all of a job's hosts, and for no other job. With --launcher local it is empty, and claims are ignored.
	Claimant         string
	ExportInterfaces bool // other libraries are to keep to Interfaces too
	WantAddresses    bool
	Torch            bool // ranks get PyTorch's variables
	NoGPU            bool // leave NVIDIA's driver alone
	ViewOnly         bool // no rank will start: report the use of idle GPUs too, and do not keep them awake
	SurveyHealth     bool // also report the findings that leave a card usable
	Profile          bool // Go ranks record their calls
	WithModules      bool // describe all the code that ranks would run: modules too, and the host's own copy of a staged program

	OutputWindow int
	// PromptStdout and PromptStderr ask for unfinished lines to be sent without waiting for their end.
	PromptStdout, PromptStderr bool
	// EndLines asks for the last line of each stream to be given an end if it lacks one, so that it can be folded.
	EndLines bool
	// OutputIsLog says that the ranks' output goes only to a log that gorun keeps, as in a detached job.
	OutputIsLog bool
	// OneStream says that standard output and standard error lead to the same place, and so are to be one stream.
	OneStream bool
	// Terminal is nil unless the job has a keyboard.
	Terminal *Terminal
}

// A Program is one command of the job.
type Program struct {
	Args   []string
	Env    []string
	Dir    string
	Staged *File // its executable, if that is staged
}

// GPUsStarting says that GPUs are slow to open, and may delay Ready by this much more.
type GPUsStarting struct{ Limit time.Duration }

// Ready is what an agent found on its host.
type Ready struct {
	BootID  string // the boot id, equal for names of one machine
	Machine []byte `wire:"bulk"` // topology's JSON
	// Findings say what is wrong with its cards. One that makes a card unusable is also that card's Fault.
	Findings []health.Finding
	Quota    int // CPUs that the agent's cgroup may use
	// Visibility holds the inherited variables that limit GPUs.
	Visibility map[string]string
	Keepers    []ProcessID // the agent and its guard; no rank outlives both
	Usage      Usage
	Addresses  []hostnet.Address
	RDMA       bool      // it has a live device
	Programs   []Problem // for each program; a zero Status means that it can run
	Problem    Problem   // with the host as a whole
	Warning    string
	Code       Code // empty if the job has more than MaxSetupPrograms
	// WithPeers says, for each program, why it cannot run in a job of several ranks.
	WithPeers []Problem
	WorkDir   string // where the staged files are, if they were sent
	Replaced  string // where ranks' files were moved to make way for those, if any were
}

// A Problem is a reason not to start the job, with the exit status that gorun then has.
type Problem struct {
	Status int
	Text   string
}

// Rediscover asks the agent to read the hardware again, between attempts. It is a question, answered by Rediscovered.
type Rediscover struct{}

// Rediscovered is the hardware as it is at present, or the reason why that is unknown.
type Rediscovered struct {
	Machine  []byte `wire:"bulk"`
	Findings []health.Finding
	Usage    Usage
	Problem  string
}

// An AgentFailure says that the agent itself cannot go on.
type AgentFailure struct{ Reason string }

// A ProcessID identifies a process until its host is booted again.
type ProcessID struct{ PID, StartTime int }

// QueryAlive asks whether any of these processes is still there. It is a question, answered by Alive.
type QueryAlive struct{ Processes []ProcessID }

// Alive answers QueryAlive.
type Alive struct{ Any bool }
