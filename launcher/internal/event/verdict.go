package event

import "github.com/gorun-hpc/gorun/launcher/internal/health"

// A Fault says whose fault a failure was. The values are those of --report.
type Fault string

// The faults.
const (
	FaultProgram Fault = "program"
	FaultGPU     Fault = "gpu"
	FaultHost    Fault = "host"
	FaultNetwork Fault = "network"
	FaultUnknown Fault = "unknown"
)

// IsHardware reports whether a GPU, a host or the network is at fault.
func (f Fault) IsHardware() bool { return f == FaultGPU || f == FaultHost || f == FaultNetwork }

// A Verdict says whose fault a failed attempt was, and why gorun thinks so. It is zero in any other failure.
type Verdict struct {
	Fault Fault
	// Evidence is empty if gorun knows only what the failure itself says.
	Evidence string
	Remedy   string
	// Finding is set if the evidence is one. FoundOn is the label of its host.
	Finding *health.Finding
	FoundOn string
}

// lead returns the line that begins a failure's report, or "" if the verdict adds nothing to it.
func (v Verdict) lead() string {
	if v.Evidence == "" {
		return ""
	}
	return map[Fault]string{
		FaultProgram: "the program is at fault: ",
		FaultGPU:     "a GPU is at fault: ",
		FaultHost:    "a host is at fault: ",
		FaultNetwork: "the network is at fault: ",
		FaultUnknown: "the cause is unknown, but gorun saw this: ",
	}[v.Fault] + v.Evidence
}
