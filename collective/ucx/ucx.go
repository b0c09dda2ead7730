// Package ucx lets a program's ranks use RDMA between hosts: InfiniBand or RoCE. Import it for its effect:
//
//	import _ "github.com/gorun-hpc/gorun/collective/ucx"
//
// It needs no cgo, but makes the program a dynamic one. UCX 1.13 or later is loaded only once a job chooses it, which
// it does when every host has a live RDMA device, or under gorun --network ucx.
package ucx

import (
	"errors"
	"os"

	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/collective/internal/liveness"
	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/ucx"
)

var errNoDevice = errors.New("it sees no live RDMA device; give its container /dev/infiniband, or see ibstat")

func init() {
	liveness.IgnorePackageOf(ucx.Open)
	core.OpenUCX = func(config transport.Config, fellBack func(int, error)) (transport.Network, error) {
		live := hostnet.ActiveRDMAPorts()
		if len(live) == 0 && fellBack != nil { // UCX would use its own TCP, which is less safe than ours
			return nil, errNoDevice
		}
		return ucx.Open(config, ucx.Options{Ports: live, NIC: os.Getenv("GORUN_NIC"), FellBack: fellBack})
	}
}
