package agent

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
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
		status, remedy = wire.StatusUsage, "wait for it to end, launch from a copy of the directory, or change that job's file with --replace-staged"
	} else if errors.Is(err, errChanged) {
		remedy = "stage only files that nothing writes to, and so not this job's own log"
	}
	return wire.Problem{Status: status, Text: fmt.Sprintf("cannot stage files: %v; %s", err, remedy)}
}

// A transfer brings the staged files to the working directory below one root.
type transfer struct {
	root    string
	dir     workdir.Dir
	update  *workdir.Update
	missing []int // indexes of the files to receive
}

// stage brings the staged files to this host, and tells ready where they are. It returns nil where the host
// already sees the launcher's own files.
func (a *agent) stage(ready *wire.Ready) (*workdir.Dir, error) {
	files := a.setup.Files
	if len(files) == 0 || enterable(a.setup.Dir) == nil && !slices.ContainsFunc(files, lacksSource) {
		return nil, nil
	}
	t, err := a.beginTransfer()
	if err != nil {
		return nil, err
	}
	defer t.update.Close()
	a.conn.Send(wire.MissingFiles{Files: t.missing})
	for _, i := range t.missing {
		// Every file is read to its end, so that the launcher is never left sending.
		if failed := a.receiveFile(t, files[i]); err == nil {
			err = failed
		}
	}
	if err != nil {
		return nil, err
	}
	if _, err := t.update.Finish(); err != nil { // the directory stays in use until the agent exits
		return nil, err
	}
	go func() {
		cache.Prune(t.root)
		workdir.Prune(t.root)
	}()
	ready.WorkDir, ready.Replaced = t.dir.Path(), t.update.Replaced
	return &t.dir, nil
}

// lacksSource reports whether this host has anything but the launcher's file, or a copy of it, at that file's path.
func lacksSource(f wire.File) bool {
	if info, err := os.Stat(f.Source); err != nil || !info.Mode().IsRegular() || info.Size() != f.Size {
		return true
	}
	if stamp, err := code.StampOf(f.Source); err == nil && code.SameFile(stamp, f.Stamp) {
		return false
	}
	hash, err := wire.HashFile(context.Background(), f.Source)
	return err != nil || hash != f.Hash
}

// beginTransfer uses the working directory of earlier jobs if there is one, even if it has no room, since ranks
// would miss their checkpoints in another. Otherwise it takes the first root that can hold the files.
func (a *agent) beginTransfer() (t *transfer, err error) {
	roots := workRoots()
	for _, root := range roots {
		if a.workDirIn(root).Exists() && makeOwn(root) == nil {
			return a.beginTransferIn(root)
		}
	}
	_, err = firstUsable(roots, func(root string) (err error) {
		t, err = a.beginTransferIn(root)
		return err
	})
	return t, err
}

func (a *agent) workDirIn(root string) workdir.Dir {
	return workdir.For(root, a.setup.Host, a.setup.Staging.Origin)
}

func (a *agent) beginTransferIn(root string) (_ *transfer, err error) {
	if err := makeOwn(root); err != nil {
		return nil, err
	}
	if isNoexec(root) && slices.ContainsFunc(a.setup.Programs, func(p wire.Program) bool { return p.Staged != nil }) {
		return nil, errors.New("mounted noexec")
	}
	t, staging := &transfer{root: root, dir: a.workDirIn(root)}, a.setup.Staging
	t.update, err = t.dir.Begin()
	if err != nil {
		return nil, err
	}
	t.missing, err = t.update.Plan(a.setup.Files, staging.Trees, a.setup.ReplaceStaged)
	if err == nil {
		var size int64
		for _, i := range t.missing {
			size += a.setup.Files[i].Size
		}
		err = tryRoom(a.files.partialPath(root), size)
	}
	if err != nil {
		t.update.Close()
		return nil, err
	}
	return t, nil
}

func (a *agent) receiveFile(t *transfer, f wire.File) error {
	temporary := a.files.partialPath(t.root)
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, workdir.Mode(f))
	defer os.Remove(temporary)
	hash := sha256.New()
	for part := range a.parts {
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

// findResults answers FindResults.
func (a *agent) findResults() wire.Results {
	dir := a.host.Load().staged
	return wire.Results{Found: dir != nil && dir.HasResults()}
}
