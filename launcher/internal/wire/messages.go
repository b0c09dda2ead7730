package wire

// ToAgent is a message from the launcher to an agent.
type ToAgent interface{ toAgent() }

// ToLauncher is a message from an agent to the launcher.
type ToLauncher interface{ toLauncher() }

// A message's position in its list identifies it on the stream. Its method, below, lets the compiler check its direction.

var toAgentMessages = []ToAgent{
	Setup{}, FilePart{}, Upstream{}, FindPort{}, Rediscover{}, CheckHealth{},
	OpenProbePort{}, CloseProbePort{}, Probe{}, MeasureBandwidth{},
	Start{}, Stop{}, Signal{}, Suspend{}, Resume{}, Continue{},
	QueryUsage{}, Claim{}, ReleaseClaim{}, Wait{}, LeaveQueue{},
	Credit{}, LongCredit{}, Input{}, Keys{}, QueryPrompts{}, WindowSize{},
	PollStatus{}, Inspect{}, QueryActivity{}, Contact{}, Wireup{},
	ReadClock{}, ReadProfile{},
	QueryCode{}, QueryModules{}, ReadHash{}, FindWrittenFiles{}, ListResults{}, ReadResult{},
	Relay{}, ChannelUpdate{}, QueryAlive{},
}

var toLauncherMessages = []ToLauncher{
	WantBlobs{}, JoinChain{}, StagingProgress{},
	GPUsStarting{}, Ready{}, Port{}, Rediscovered{}, AgentFailure{},
	Usage{}, ClaimResult{}, WaitResult{},
	ProbePort{}, ProbeResults{}, Bandwidth{},
	Output{}, RequestLongCredit{}, InputRead{}, Prompt{},
	Exit{}, RankSuspended{}, Abort{}, CleanStart{}, UsesMPI{}, RDMAAdvice{}, Stopping{}, ProcessesGone{}, OutputDone{},
	Resuming{}, Signalled{}, CollectivesBroken{}, Leftovers{}, RanksStopped{},
	Lookup{}, StatusPages{}, Inspection{}, Activity{}, Contact{}, Wireup{}, Spawn{}, ConnectUnanswered{}, StoreRefused{},
	Clock{}, Profile{},
	Code{}, FileHash{}, WrittenFiles{}, Results{}, ResultPart{},
	ChannelUpdate{}, Alive{},
	Findings{}, HealthChecked{},
}

func (Setup) toAgent()            {}
func (FilePart) toAgent()         {}
func (CheckHealth) toAgent()      {}
func (FindPort) toAgent()         {}
func (Rediscover) toAgent()       {}
func (OpenProbePort) toAgent()    {}
func (CloseProbePort) toAgent()   {}
func (Probe) toAgent()            {}
func (MeasureBandwidth) toAgent() {}
func (Start) toAgent()            {}
func (Stop) toAgent()             {}
func (Signal) toAgent()           {}
func (Suspend) toAgent()          {}
func (Resume) toAgent()           {}
func (Continue) toAgent()         {}
func (QueryUsage) toAgent()       {}
func (Claim) toAgent()            {}
func (ReleaseClaim) toAgent()     {}
func (Wait) toAgent()             {}
func (LeaveQueue) toAgent()       {}
func (Credit) toAgent()           {}
func (LongCredit) toAgent()       {}
func (Input) toAgent()            {}
func (Keys) toAgent()             {}
func (QueryPrompts) toAgent()     {}
func (WindowSize) toAgent()       {}
func (PollStatus) toAgent()       {}
func (Inspect) toAgent()          {}
func (QueryActivity) toAgent()    {}
func (Contact) toAgent()          {}
func (Wireup) toAgent()           {}
func (ReadClock) toAgent()        {}
func (ReadProfile) toAgent()      {}
func (QueryCode) toAgent()        {}
func (QueryModules) toAgent()     {}
func (ReadHash) toAgent()         {}
func (Upstream) toAgent()         {}
func (ListResults) toAgent()      {}
func (ReadResult) toAgent()       {}
func (FindWrittenFiles) toAgent() {}
func (Relay) toAgent()            {}
func (QueryAlive) toAgent()       {}
func (ChannelUpdate) toAgent()    {}

func (WantBlobs) toLauncher()         {}
func (JoinChain) toLauncher()         {}
func (StagingProgress) toLauncher()   {}
func (Results) toLauncher()           {}
func (ResultPart) toLauncher()        {}
func (GPUsStarting) toLauncher()      {}
func (Ready) toLauncher()             {}
func (Port) toLauncher()              {}
func (Rediscovered) toLauncher()      {}
func (AgentFailure) toLauncher()      {}
func (Usage) toLauncher()             {}
func (ClaimResult) toLauncher()       {}
func (WaitResult) toLauncher()        {}
func (ProbePort) toLauncher()         {}
func (ProbeResults) toLauncher()      {}
func (Bandwidth) toLauncher()         {}
func (Output) toLauncher()            {}
func (RequestLongCredit) toLauncher() {}
func (InputRead) toLauncher()         {}
func (Prompt) toLauncher()            {}
func (Exit) toLauncher()              {}
func (RankSuspended) toLauncher()     {}
func (Abort) toLauncher()             {}
func (ConnectUnanswered) toLauncher() {}
func (StoreRefused) toLauncher()      {}
func (CleanStart) toLauncher()        {}
func (UsesMPI) toLauncher()           {}
func (RDMAAdvice) toLauncher()        {}
func (Stopping) toLauncher()          {}
func (ProcessesGone) toLauncher()     {}
func (OutputDone) toLauncher()        {}
func (Resuming) toLauncher()          {}
func (Signalled) toLauncher()         {}
func (CollectivesBroken) toLauncher() {}
func (Leftovers) toLauncher()         {}
func (RanksStopped) toLauncher()      {}
func (Lookup) toLauncher()            {}
func (StatusPages) toLauncher()       {}
func (Inspection) toLauncher()        {}
func (Activity) toLauncher()          {}
func (Contact) toLauncher()           {}
func (Wireup) toLauncher()            {}
func (Spawn) toLauncher()             {}
func (Clock) toLauncher()             {}
func (Profile) toLauncher()           {}
func (Code) toLauncher()              {}
func (FileHash) toLauncher()          {}
func (WrittenFiles) toLauncher()      {}
func (Alive) toLauncher()             {}
func (HealthChecked) toLauncher()     {}
func (Findings) toLauncher()          {}
func (ChannelUpdate) toLauncher()     {}
