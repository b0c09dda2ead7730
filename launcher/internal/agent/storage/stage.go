package storage

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/gorun-hpc/gorun/launcher/internal/cache"
	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/workdir"
)

var errChanged = errors.New("changed while it was being sent")

func cannotStage(err error) wire.Problem {
	status, remedy := wire.StatusHost, "make room there, or set XDG_STATE_HOME in its login environment"
	if _, inUse := errors.AsType[workdir.InUseError](err); inUse {
		status = wire.StatusUsage
		remedy = "wait for it to end, launch from a copy of the directory, or change that job's file with --replace-staged"
	} else if errors.Is(err, errChanged) {
		remedy = "stage only files that nothing writes to, and so not this job's own log"
	}
	return wire.Problem{Status: status, Text: fmt.Sprintf("cannot stage files: %v; %s", err, remedy)}
}

// A transfer brings the staged files to the working directory below one root.
type transfer struct {
	root    string
	update  *workdir.Update
	missing []int // indexes of the files to receive
}

// A Stager brings a job's staged files to this host.
type Stager struct {
	Setup   *wire.Setup
	Scratch Scratch
	Conn    *wire.AgentEnd       // on which it asks for the files that are missing
	Parts   <-chan wire.FilePart // on which they arrive
}

// Staged is the working directory that holds a job's staged files.
type Staged struct {
	workdir.Dir
	Replaced string // as in workdir.Update
	Release  func() // ends the job's use of the directory, as the end of the process does
}

// Stage returns nil, and no problem, if there is nothing to stage or the host already sees the launcher's own files.
func (s Stager) Stage() (*Staged, wire.Problem) {
	if len(s.Setup.Files) == 0 || s.runsInPlace() {
		return nil, wire.Problem{}
	}
	t, err := s.beginTransfer()
	if err != nil {
		return nil, cannotStage(err)
	}
	defer t.update.Close()
	s.Conn.Send(wire.MissingFiles{Files: t.missing})
	for _, i := range t.missing {
		// Every file is read to its end, even after an error, so that the launcher is never left sending.
		err = cmp.Or(err, s.receiveFile(t, s.Setup.Files[i]))
	}
	if err != nil {
		return nil, cannotStage(err)
	}
	release, err := t.update.Finish()
	if err != nil {
		return nil, cannotStage(err)
	}
	go func() {
		cache.Prune(t.root)
		workdir.Prune(t.root)
	}()
	return &Staged{Dir: s.workDirIn(t.root), Replaced: t.update.Replaced, Release: release}, wire.Problem{}
}

// runsInPlace reports whether ranks can start in the launcher's directory. A separate copy of it does not serve, even
// with equal files: the next edit would move the ranks to the working directory, away from their checkpoints.
func (s Stager) runsInPlace() bool {
	return Enterable(s.Setup.Dir) == nil && !s.hasSeparateDir() && !slices.ContainsFunc(s.Setup.Files, lacksSource)
}

// hasSeparateDir reports whether all the files to stage from the launcher's directory are certainly other files here.
// That is certain only if one side is a local disk, since two mounts of a file server may number a file differently.
func (s Stager) hasSeparateDir() (separate bool) {
	for _, f := range s.Setup.Files {
		if f.Source != filepath.Join(s.Setup.Dir, f.Name) {
			continue
		}
		stamp, err := code.StampOf(f.Source)
		if err == nil && (code.SameFile(stamp, f.Stamp) || stamp.Device == "" && f.Stamp.Device == "") {
			return false
		}
		separate = true
	}
	return separate
}

// lacksSource reports whether this host has anything but the launcher's file, or a copy of it, at that file's path.
func lacksSource(f wire.File) bool {
	if info, err := os.Stat(f.Source); err != nil || !info.Mode().IsRegular() || info.Size() != f.Size {
		return true
	}
	if stamp, err := code.StampOf(f.Source); err == nil && code.SameFile(stamp, f.Stamp) {
		return false
	}
	hash, err := code.HashFile(context.Background(), f.Source)
	return err != nil || hash != f.Hash
}

// beginTransfer uses the working directory of earlier jobs if there is one, even if it has no room, since ranks
// would miss their checkpoints in another. Otherwise it takes the first root that can hold the files.
func (s Stager) beginTransfer() (t *transfer, err error) {
	_ = os.Symlink("staging", s.Scratch.stagingMarker()) // a link takes no room, and never follows another user's
	roots := workRoots()
	for _, root := range roots {
		if s.workDirIn(root).Exists() && makePrivateDir(root) == nil {
			return s.beginTransferIn(root)
		}
	}
	_, err = firstUsable(roots, func(root string) (err error) {
		t, err = s.beginTransferIn(root)
		return err
	})
	return t, err
}

func (s Stager) workDirIn(root string) workdir.Dir {
	return workdir.For(root, s.Setup.Host, s.Setup.Staging.Origin)
}

func (s Stager) beginTransferIn(root string) (_ *transfer, err error) {
	if err := makePrivateDir(root); err != nil {
		return nil, err
	}
	if isNoexec(root) && slices.ContainsFunc(s.Setup.Programs, func(p wire.Program) bool { return p.Staged != nil }) {
		return nil, errors.New("mounted noexec")
	}
	t := &transfer{root: root}
	t.update, err = s.workDirIn(root).Begin()
	if err != nil {
		return nil, err
	}
	t.missing, err = t.update.Plan(s.Setup.Files, s.Setup.Staging.Trees, s.Setup.ReplaceStaged)
	if err == nil {
		var size int64
		for _, i := range t.missing {
			size += s.Setup.Files[i].Size
		}
		err = tryRoom(s.Scratch.partialPath(root), size)
	}
	if err != nil {
		t.update.Close()
		return nil, err
	}
	return t, nil
}

func (s Stager) receiveFile(t *transfer, f wire.File) error {
	temporary := s.Scratch.partialPath(t.root)
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, workdir.Mode(f))
	defer os.Remove(temporary)
	hash := sha256.New()
	for part := range s.Parts {
		if len(part.Data) == 0 {
			break
		}
		if err == nil {
			_, err = io.MultiWriter(file, hash).Write(part.Data)
		}
	}
	if file != nil {
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != f.Hash {
		return fmt.Errorf("%s %w", f.Source, errChanged)
	}
	return t.update.Install(f, temporary)
}
