package agent

import (
	"errors"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/profile"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A recording is the memory in which a step's Go ranks keep their calls. The agent has that of its latest step.
type recording struct {
	step  int
	file  *os.File
	ranks []int
	size  int
	began profile.Timestamp
	ended atomic.Pointer[profile.Timestamp]
}

// record returns nil unless the job has --profile, which leaves out spawned ranks.
func (s *step) record() (*recording, error) {
	if !s.agent.setup.Profile || s.layout.World > 0 {
		return nil, nil
	}
	fd, err := unix.MemfdCreate("gorun-profile", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	r := &recording{step: s.id, file: os.NewFile(uintptr(fd), "profile"), size: len(s.layout.HostOf), began: profile.TakeTimestamp()}
	for _, rank := range s.ranks {
		r.ranks = append(r.ranks, rank.ID)
	}
	if err := r.file.Truncate(int64(len(r.ranks) * profile.RegionBytes(r.size))); err != nil {
		return nil, errors.Join(err, r.file.Close())
	}
	if earlier := s.agent.recording.Swap(r); earlier != nil {
		_ = earlier.file.Close()
	}
	return r, nil
}

// descriptors returns what a rank is to be given.
func (r *recording) descriptors() []int {
	if r == nil {
		return nil
	}
	return []int{int(r.file.Fd())}
}

// end notes that the ranks are gone.
func (r *recording) end() {
	if r != nil {
		r.ended.CompareAndSwap(nil, new(profile.TakeTimestamp()))
	}
}

func (a *agent) readProfile(step int) (answer wire.Profile) {
	r := a.recording.Load()
	if r == nil || r.step != step {
		return answer
	}
	r.end()
	var err error
	if answer.Host, answer.Calls, err = profile.Read(r.file, r.ranks, r.size, r.began, *r.ended.Load()); err != nil {
		return wire.Profile{Problem: err.Error()}
	}
	return answer
}
