// Package health says what a sign of trouble in a GPU, a host or a network port means: whose fault a failure near it is,
// whether the hardware may be used again, and what to do. It does no I/O. Package agent/monitor looks for the signs.
package health

import (
	"fmt"
)

// A Finding is one sign of trouble on a host. Every Finding comes from [New] or [ForXid].
//
// It has no time, since the driver gives none. An agent sends it as soon as it has noticed it. It looks for Xids every
// two seconds, and for the rest each minute and after a failure, so it may notice a cause only after its effect.
type Finding struct {
	Kind Kind `json:"kind"`
	Xid  int  `json:"xid,omitempty"`
	// GPU is a position in the host's topology.Machine, or NoGPU. Each slice of a divided card gets its own Finding.
	GPU  int    `json:"gpu"`
	UUID string `json:"uuid,omitempty"`
	Port string `json:"port,omitempty"` // as in "mlx5_0:1"

	Meaning string `json:"meaning"` // as in "uncorrectable memory error"
	Remedy  string `json:"remedy"`
	Blame   Blame  `json:"blame,omitempty"`
	Reuse   Reuse  `json:"reuse"`
	// Minor says that the finding is not worth a message of its own.
	Minor bool `json:"-"`
}

// NoGPU is the GPU of a Finding about a port or a whole host.
const NoGPU = -1

// Blame is what a Finding says about a failure that happens at about the same time.
type Blame string

// The values of Blame.
const (
	BlameNothing Blame = "" // it explains no failure
	BlameProgram Blame = "program"
	BlameGPU     Blame = "gpu"
	BlameHost    Blame = "host"
	BlameNetwork Blame = "network"
)

// Reuse is what a Finding says about running on the same hardware again.
type Reuse string

// The values of Reuse.
const (
	Keep      Reuse = "keep"
	Suspect   Reuse = "suspect" // keep it, unless the job fails there again
	AvoidGPU  Reuse = "avoid_gpu"
	AvoidHost Reuse = "avoid_host"
)

// Unusable reports whether the hardware must not be given out.
func (f Finding) Unusable() bool { return f.Reuse == AvoidGPU || f.Reuse == AvoidHost }

// On returns the finding as one about a GPU.
func (f Finding) On(gpu int, uuid string) Finding {
	f.GPU, f.UUID = gpu, uuid
	return f
}

// Text says what was found, as in "Xid 48, uncorrectable memory error".
func (f Finding) Text() string {
	if f.Kind == Xid {
		return fmt.Sprintf("Xid %d, %s", f.Xid, f.Meaning)
	}
	return f.Meaning
}

// Describe says where and what, as in "node3 GPU 2: Xid 48, uncorrectable memory error".
func (f Finding) Describe(host string) string {
	switch {
	case f.GPU != NoGPU:
		return fmt.Sprintf("%s GPU %d: %s", host, f.GPU, f.Text())
	case f.Port != "":
		return fmt.Sprintf("%s port %s: %s", host, f.Port, f.Text())
	}
	return host + ": " + f.Text()
}

// Advise is like Describe, and adds the remedy.
func (f Finding) Advise(host string) string { return f.Describe(host) + "; " + f.Remedy }
