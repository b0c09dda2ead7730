package pmix

import (
	"net"
	"slices"
	"testing"
	"unsafe"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup/mpi"
)

func TestLayoutsMatchC(t *testing.T) {
	var i info
	got := []uintptr{unsafe.Sizeof(proc{}), unsafe.Sizeof(i), unsafe.Offsetof(i.kind), unsafe.Offsetof(i.value), unsafe.Sizeof(dataArray{})}
	got = append(got, unsafe.Sizeof(published{}), unsafe.Offsetof(published{}.kind), unsafe.Sizeof(app{}))
	if want := []uintptr{260, 552, 520, 528, 24, 808, 776, 56}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestNodeNamesDiffer(t *testing.T) {
	hosts := []string{"gpu.east.test", "gpu.west.test", "gpu-0", "10.0.0.1", "10.0.0.1", "fd00::1", "localhost", "alias"}
	job := Job{Layout: mpi.Layout{Layout: wire.Layout{Hosts: hosts}, Self: 7}}
	want := []string{"gpu-0", "gpu-1", "gpu-0-2", "10.0.0.1", "10-0-0-1-4", "fd00--1", "localhost-6", "gpu"}
	if got := job.nodeNames("gpu"); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestProgramListsGiveSizesAndFirstRanks(t *testing.T) {
	sizes, leaders := Job{Layout: mpi.Layout{ProgramOf: []int{0, 0, 0, 1, 2, 2}}}.programLists()
	if sizes != "3 1 2" || leaders != "0 3 4" {
		t.Errorf("got sizes %q and first ranks %q", sizes, leaders)
	}
}

func TestServerLeavesTheRendezvousPortFree(t *testing.T) {
	free, err := listen(mpi.Layout{})
	if err != nil {
		t.Fatal(err)
	}
	port := free.Addr().(*net.TCPAddr).AddrPort().Port()
	_ = free.Close()
	layout := mpi.Layout{Rendezvous: &wire.Rendezvous{Port: int(port)}}
	layout.Ports.Low, layout.Ports.High = port, port
	if listener, err := listen(layout); err == nil {
		_ = listener.Close()
		t.Errorf("the server took port %d", port)
	}
}
