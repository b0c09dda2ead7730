package goranks

import (
	"errors"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/profile"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A Recording is the memory in which a step's Go ranks record their calls, for --profile.
type Recording struct {
	Step int

	file  *os.File
	ranks []int // this host's
	size  int   // the number of ranks on all hosts
	began profile.Timestamp
	ended atomic.Pointer[profile.Timestamp]
}

// NewRecording makes room for this host's ranks of a step that has size ranks in all.
func NewRecording(step int, ranks []*Rank, size int) (*Recording, error) {
	fd, err := unix.MemfdCreate("gorun-profile", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	r := &Recording{Step: step, file: os.NewFile(uintptr(fd), "profile"), size: size, began: profile.TakeTimestamp()}
	for _, rank := range ranks {
		r.ranks = append(r.ranks, rank.ID)
	}
	if err := r.file.Truncate(int64(len(r.ranks) * profile.RegionBytes(r.size))); err != nil {
		return nil, errors.Join(err, r.file.Close())
	}
	return r, nil
}

// end notes that the ranks are gone.
func (r *Recording) end() {
	if r != nil {
		r.ended.CompareAndSwap(nil, new(profile.TakeTimestamp()))
	}
}

// Read returns what the ranks have recorded.
func (r *Recording) Read() wire.Profile {
	r.end()
	host, calls, err := profile.Read(r.file, r.ranks, r.size, r.began, *r.ended.Load())
	if err != nil {
		return wire.Profile{Problem: err.Error()}
	}
	return wire.Profile{Host: host, Calls: calls}
}

// Close frees the memory. r may be nil.
func (r *Recording) Close() {
	if r != nil {
		_ = r.file.Close()
	}
}
