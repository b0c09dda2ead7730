package core

import (
	"errors"
	"fmt"
	"os"

	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/tcp"
)

// OpenUCX is set by package collective/ucx, if the program imports it. If fellBack is nil, a peer that UCX cannot
// reach is an error. Otherwise TCP is used for that peer, and fellBack is told why.
var OpenUCX func(config transport.Config, fellBack func(rank int, cause error)) (transport.Network, error)

var errNotLinked = errors.New(`its program lacks UCX; add import _ "github.com/gorun-hpc/gorun/collective/ucx" and build it again`)

// NetworkFor chooses the network between the hosts of a member's job.
func NetworkFor(m *bootstrap.Member) transport.Opener {
	return func(config transport.Config) (transport.Network, error) {
		config.Addresses = m.Addresses
		switch f := m.Fabric; {
		case f.Network == bootstrap.NetworkUCX:
			n, err := openUCX(config, nil)
			if err != nil {
				return nil, fmt.Errorf("--network ucx was given, but %w", err)
			}
			return n, nil
		case f.Network == bootstrap.NetworkTCP || !f.RDMA:
		case f.HostWithout != "":
			advise(m, fmt.Sprintf("Go ranks use TCP, as %s has no live RDMA device though other hosts do; bring its port up (see ibstat), or leave it out with --exclude", f.HostWithout))
		default:
			n, err := openUCX(config, func(rank int, cause error) {
				advise(m, fmt.Sprintf("%s and %s use TCP and not RDMA: %v", m.RankName(m.Rank), m.RankName(rank), cause))
			})
			if err == nil {
				return n, nil
			}
			advise(m, fmt.Sprintf("the hosts have RDMA, but %s uses TCP: %v", m.RankName(m.Rank), err))
		}
		return tcp.Open(config)
	}
}

func openUCX(config transport.Config, fellBack func(int, error)) (transport.Network, error) {
	if OpenUCX == nil {
		return nil, errNotLinked
	}
	return OpenUCX(config, fellBack)
}

// advise tells the user why the job is not using RDMA. If the launcher cannot pass that on, only rank 0 prints it.
func advise(m *bootstrap.Member, text string) {
	if adviser, ok := m.Link.(bootstrap.Adviser); ok {
		adviser.Advise(text + ". --network tcp silences this")
	} else if m.Rank == 0 {
		fmt.Fprintf(os.Stderr, "collective: %s. %s=tcp silences this\n", text, bootstrap.NetworkVariable)
	}
}
