package gpu

import (
	"errors"
	"fmt"

	"github.com/gorun-hpc/gorun/collective"
)

// firstError is a collective that makes all ranks fail or none. It returns this rank's error, or else that of the lowest
// rank that has one.
func firstError(host *collective.Comm, mine error) error {
	first := []int{host.Size()}
	if mine != nil {
		first[0] = host.Rank()
	}
	if err := collective.Allreduce(host, first, first, collective.Min); err != nil || first[0] == host.Size() {
		return err
	}
	var report [1]remoteError
	if mine != nil {
		report[0].length = copy(report[0].text[:], mine.Error())
		report[0].outOfMemory = errors.Is(mine, ErrOutOfMemory)
	}
	if err := collective.Bcast(host, report[:], first[0]); err != nil {
		return err
	}
	if mine != nil {
		return fmt.Errorf("rank %d: %w", host.Rank(), mine)
	}
	return fmt.Errorf("rank %d: %w", first[0], &report[0])
}

// A remoteError is another rank's error. It matches ErrOutOfMemory where that one does, so all ranks react alike.
type remoteError struct {
	text        [1000]byte
	length      int
	outOfMemory bool
}

func (e *remoteError) Error() string        { return string(e.text[:e.length]) }
func (e *remoteError) Is(target error) bool { return e.outOfMemory && target == ErrOutOfMemory }

// sameWorkspace is a collective that fails unless all ranks give the same size.
func sameWorkspace(host *collective.Comm, bytes int) error {
	bounds := []int{bytes, -bytes}
	if err := collective.Allreduce(host, bounds, bounds, collective.Min); err != nil {
		return err
	}
	if least, most := bounds[0], -bounds[1]; least != most {
		return fmt.Errorf("ranks ask for workspaces of %d and of %d bytes: give them all the same WithWorkspace", least, most)
	}
	return nil
}
