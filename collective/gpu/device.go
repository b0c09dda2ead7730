// Package gpu has the calls of package collective for buffers in the memory of NVIDIA GPUs.
//
// Within a host, data goes from GPU to GPU by CUDA IPC. Between hosts, collectives go through NCCL if it is there.
// All else is staged through pinned host memory. Reductions always run on the GPU. A call returns with the device's
// work complete, unless it is queued on a [Stream].
//
// The driver is loaded at run time, so a program builds with no CUDA toolkit and without cgo.
//
// This package has run with several ranks on one H100, but not yet between two GPUs.
package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/internal/cuda"
)

var (
	// ErrNoDevice says that this rank has no GPU: it was given none, or the host has no NVIDIA driver.
	ErrNoDevice = cuda.ErrNoDevice
	// ErrOutOfMemory says that the GPU has no room for an allocation. The device stays usable.
	ErrOutOfMemory error = cuda.ErrOutOfMemory
)

// A Device is a rank's GPU. It uses the primary context, as the CUDA runtime does, so other CUDA libraries in the
// process can share its memory. Several goroutines may use it at once, and none needs to lock its thread.
type Device struct {
	cuda   *cuda.Device
	closed atomic.Bool
	queued workCounter // unfinished calls, and work that streams have yet to give to the driver
	turn   ncclTurn
}

// Open returns the GPU that gorun assigned to this rank. Under srun or Hydra, local ranks take the visible GPUs in
// turn. With no launcher it is the first one.
func Open() (*Device, error) {
	ordinal, err := assignedOrdinal()
	if err != nil {
		return nil, fmt.Errorf("gpu.Open: %w", err)
	}
	opened, err := cuda.Open(ordinal)
	if err != nil {
		return nil, fmt.Errorf("gpu.Open: %w", err)
	}
	return &Device{cuda: opened}, nil
}

func assignedOrdinal() (int, error) {
	if text := os.Getenv("GORUN_DEVICE"); text != "" {
		ordinal, err := strconv.Atoi(text)
		if err != nil {
			return 0, fmt.Errorf("GORUN_DEVICE is %q, which is not a number", text)
		}
		return ordinal, nil
	}
	if rank := os.Getenv("GORUN_RANK"); rank != "" {
		return 0, fmt.Errorf("%w: gorun gave rank %s none (`gorun topo` lists the GPUs that it finds)", ErrNoDevice, rank)
	}
	count, err := cuda.Count()
	if err != nil {
		return 0, err
	}
	localRank, err := strconv.Atoi(cmp.Or(os.Getenv("MPI_LOCALRANKID"), os.Getenv("SLURM_LOCALID"), "0"))
	if err != nil {
		return 0, fmt.Errorf("reading the launcher's local rank: %w", err)
	}
	return localRank % count, nil
}

// Name returns the GPU's model.
func (d *Device) Name() string { return d.cuda.Name }

// UUID returns the GPU's identity as nvidia-smi prints it, less the "GPU-" or "MIG-" in front.
func (d *Device) UUID() string {
	u := d.cuda.UUID
	return fmt.Sprintf("%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:])
}

// Close releases the device. Close its communicators first. Its buffers and kernels can't be used afterwards.
func (d *Device) Close() error {
	if err := d.usable(); err != nil {
		return withCallName("Close", err)
	}
	d.closed.Store(true)
	reclaimed := d.cuda.Reclaim()
	if !reclaimed || d.queued.any() {
		return nil // the context stays until the process ends, since its memory is still being used
	}
	return d.cuda.Close()
}

func (d *Device) usable() error {
	switch {
	case d == nil || d.cuda == nil:
		return errors.New("the device did not come from Open")
	case d.closed.Load():
		return errors.New("the device is closed")
	}
	return nil
}

// withCallName puts the name of a call before its error. It returns nil for nil.
func withCallName(call string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("gpu.%s: %w", call, err)
}
