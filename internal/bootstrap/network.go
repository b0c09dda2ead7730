package bootstrap

import "fmt"

// NetworkVariable stands in for --network, under any launcher.
const NetworkVariable = "GORUN_NETWORK"

// A Network is a value of --network.
type Network string

// The networks.
const (
	NetworkAuto Network = "auto"
	NetworkTCP  Network = "tcp"
	NetworkUCX  Network = "ucx"
)

// A Fabric holds the facts from which the ranks choose their network. All ranks get the same, so they choose alike.
type Fabric struct {
	Network Network // as the user asked; empty is NetworkAuto
	// RDMA says that some host has a live RDMA device, and HostWithout names one that has none, if there is one.
	RDMA        bool
	HostWithout string
}

// AddHost takes one of the job's hosts into account.
func (f *Fabric) AddHost(name string, rdma bool) {
	f.RDMA = f.RDMA || rdma
	if !rdma && f.HostWithout == "" {
		f.HostWithout = name
	}
}

// CheckNetwork returns an error unless name is a value of --network.
func CheckNetwork(name Network) error {
	switch name {
	case "", NetworkAuto, NetworkTCP, NetworkUCX:
		return nil
	}
	return fmt.Errorf("--network or %s is %q, but must be auto, tcp or ucx", NetworkVariable, name)
}

// An Adviser is a Link whose launcher can pass advice on to the user.
type Adviser interface {
	// Advise says why the job is not using RDMA. Of all ranks' texts, the user sees the first.
	Advise(text string)
}

func (l *agentLink) Advise(text string) {
	_ = l.send(Request{Advise: &text}) // listen notices if the link is broken
}
