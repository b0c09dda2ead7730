package nccl

import (
	"os"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// NVIDIA's library goes as far as it can with no GPU. It listens, so it runs on a throwaway host.
func TestRealLibraryWithoutAGPU(t *testing.T) {
	if os.Getenv("ON_TEST_HOST") == "" {
		folder := testenv.Tool(t, "nccl", "lib")
		cluster := testcluster.Start(t, "node1")
		cluster.Setenv(t, "node1", "ON_TEST_HOST=1", "CUDA_VISIBLE_DEVICES=", "LD_LIBRARY_PATH="+folder)
		out, err := cluster.Command("node1", os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$").CombinedOutput()
		if err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		t.Logf("%s", out)
		return
	}
	version, err := Load()
	if err != nil || !strings.HasPrefix(version.String(), "2.32.") {
		t.Fatalf("loaded %v: %v", version, err)
	}
	id, err := NewID()
	if err != nil || id == (ID{}) {
		t.Fatalf("got the id %x: %v", id, err)
	}
	if err := ncclGroupStart.run(); err != nil {
		t.Error(err)
	}
	if err := ncclGroupEnd.run(); err != nil {
		t.Error(err)
	}
	if err := ncclGroupEnd.run(); err == nil || !strings.Contains(err.Error(), "invalid usage") {
		t.Errorf("ending a group twice gave %v", err)
	}

	var comm uintptr
	state := initRank(&comm, 1, id, 0, nonBlocking())
	for state == inProgress {
		time.Sleep(time.Millisecond)
		ncclCommGetAsyncError.call(comm, uintptr(unsafe.Pointer(&state)))
	}
	err = state.failure("joining")
	if err == nil || !strings.Contains(err.Error(), "unhandled cuda error") {
		t.Errorf("with no GPU, joining gave %v", err)
	}
	t.Log(err)
}
