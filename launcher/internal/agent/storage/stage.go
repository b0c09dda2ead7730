package storage

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/gorun-hpc/gorun/launcher/internal/cache"
	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/listing"
	"github.com/gorun-hpc/gorun/launcher/internal/transfer"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/workdir"
)

func cannotStage(err error) wire.Problem {
	status, remedy := wire.StatusHost, "make room there, or set XDG_STATE_HOME in its login environment"
	if _, inUse := errors.AsType[workdir.InUseError](err); inUse {
		status = wire.StatusUsage
		remedy = "wait for it to end, launch from a copy of the directory, or change that job's file with --replace-staged"
	} else if errors.Is(err, transfer.ErrChanged) {
		remedy = "launch again, and stage only files that nothing rewrites"
	}
	return wire.Problem{Status: status, Text: fmt.Sprintf("cannot stage files: %v; %s", err, remedy)}
}

// A plan says what the working directory below one root lacks.
type plan struct {
	root    string
	update  *workdir.Update
	missing []wire.File
}

// A Stager brings a job's staged files to this host.
type Stager struct {
	Setup    *wire.Setup
	Scratch  Scratch
	Receiver *transfer.Receiver
}

// Staged is the working directory that holds a job's staged files.
type Staged struct {
	*workdir.Use
	Replaced string // as in workdir.Update
}

// Stage returns nil, and no problem, if there is nothing to stage or the host already sees the launcher's own files.
func (s Stager) Stage() (*Staged, wire.Problem) {
	if s.Setup.Staging == nil {
		return nil, wire.Problem{}
	}
	defer s.Receiver.Finish()
	if s.Setup.Staging.InPlace {
		return nil, wire.Problem{}
	}
	staged, err := s.stage()
	if err != nil {
		return nil, cannotStage(err)
	}
	return staged, wire.Problem{}
}

func (s Stager) stage() (*Staged, error) {
	if s.runsInPlace() {
		return nil, nil
	}
	root := s.earlierRoot()
	if root != "" {
		if use := s.workDirIn(root).Join(s.Setup.Staging.ID); use != nil {
			return &Staged{Use: use}, nil
		}
	}
	p, err := s.choosePlan(root)
	if err != nil {
		return nil, err
	}
	defer p.update.Close()
	if err := s.Receiver.Files(p.missing, p.update, s.Scratch.partialPath(p.root)); err != nil {
		return nil, err
	}
	use, err := p.update.Finish(s.Setup.Staging.ID)
	if err != nil {
		return nil, err
	}
	go func() {
		cache.Prune(p.root)
		workdir.Prune(p.root)
	}()
	return &Staged{Use: use, Replaced: p.update.Replaced}, nil
}

// runsInPlace reports whether ranks can start in the launcher's directory. A separate copy of it does not serve, even
// with equal files: the next edit would move the ranks to the working directory, away from their checkpoints.
func (s Stager) runsInPlace() bool {
	groups := s.Setup.Staging.Samples
	if Enterable(s.Setup.Dir) != nil || hasSeparateDir(slices.Concat(groups...)) {
		return false
	}
	// One shared file vouches for its group, because the user may have edited the others since they were listed.
	if len(groups) > 0 && !slices.ContainsFunc(groups, func(group []wire.Sample) bool { return !slices.ContainsFunc(group, isShared) }) {
		return true
	}
	parts, err := s.Receiver.Listing(nil)
	for _, part := range parts {
		for _, f := range part.Files() {
			if s.lacksSource(f) {
				return false
			}
		}
	}
	return err == nil
}

func isShared(sample wire.Sample) bool {
	stamp, err := code.StampOf(sample.Source)
	return err == nil && code.SameFile(stamp, sample.Stamp)
}

// hasSeparateDir reports whether all the samples from the launcher's directory are certainly other files here.
// That is certain only if one side is a local disk, since two mounts of a file server may number a file differently.
func hasSeparateDir(samples []wire.Sample) (separate bool) {
	for _, sample := range samples {
		if !sample.Below {
			continue
		}
		stamp, err := code.StampOf(sample.Source)
		sameInode := stamp.Device == sample.Stamp.Device && stamp.Inode == sample.Stamp.Inode
		if err == nil && (sameInode || code.SameFile(stamp, sample.Stamp) || stamp.Device == "" && sample.Stamp.Device == "") {
			return false
		}
		separate = true
	}
	return separate
}

// lacksSource reports whether this host has anything but a copy of the launcher's file at that file's path.
func (s Stager) lacksSource(f wire.File) bool {
	source := listing.SourceOf(f, s.Setup.Dir)
	if f.Link != "" {
		target, _ := os.Readlink(source)
		return target != f.Link
	}
	if info, err := os.Stat(source); err != nil || !info.Mode().IsRegular() || info.Size() != f.Size {
		return true
	}
	hash, err := code.HashFile(context.Background(), source)
	return err != nil || hash != f.Hash
}

// earlierRoot returns the root that has the working directory of earlier jobs, or "".
func (s Stager) earlierRoot() string {
	for _, root := range workRoots() {
		if s.workDirIn(root).Exists() && makePrivateDir(root) == nil {
			return root
		}
	}
	return ""
}

// choosePlan uses the root of earlier jobs if there is one, even if it has no room, since ranks would miss their
// checkpoints in another. Otherwise it takes the first root that can hold the files.
func (s Stager) choosePlan(earlier string) (p *plan, err error) {
	_ = os.Symlink("staging", s.Scratch.stagingMarker()) // a link takes no room, and never follows another user's
	if earlier != "" {
		return s.planIn(earlier)
	}
	_, err = firstUsable(workRoots(), func(root string) (err error) {
		p, err = s.planIn(root)
		return err
	})
	return p, err
}

func (s Stager) workDirIn(root string) workdir.Dir {
	return workdir.For(root, s.Setup.Host, s.Setup.Staging.Origin)
}

func (s Stager) planIn(root string) (_ *plan, err error) {
	if err := makePrivateDir(root); err != nil {
		return nil, err
	}
	if isNoexec(root) && s.Setup.Staging.HasProgram {
		return nil, errors.New("mounted noexec")
	}
	p := &plan{root: root}
	p.update, err = s.workDirIn(root).Begin()
	if err != nil {
		return nil, err
	}
	s.Receiver.UseChain = true
	if err := s.complete(p); err != nil {
		s.Receiver.LeaveChain()
		p.update.Close()
		return nil, err
	}
	return p, nil
}

// complete fills in a plan whose update has begun.
func (s Stager) complete(p *plan) error {
	parts, err := s.Receiver.Listing(p.update.Intact(s.Setup.Staging.Listing))
	if err != nil {
		return err
	}
	p.missing, err = p.update.Plan(parts, s.Setup.Staging, s.Setup.ReplaceStaged)
	if err != nil {
		return err
	}
	var size int64
	for _, f := range p.missing {
		size += f.Size
	}
	return tryRoom(s.Scratch.partialPath(p.root), size)
}
