package transfer

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/listing"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/dialback"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/workdir"
)

const (
	// chainFrom is the number of bytes from which a chain pays for its connections.
	chainFrom        = 64 << 10
	progressInterval = 250 * time.Millisecond
)

// ErrChanged says that the launcher's file is not as it was listed.
var ErrChanged = errors.New("changed while it was being sent")

// A Receiver is an agent's end of a transfer. One goroutine uses it, but any may call Deliver and StopListening.
type Receiver struct {
	// UseChain lets it join a chain. The host must then wait for no lock, since a host that waits for it may hold that.
	UseChain bool

	ctx      context.Context // the job's
	setup    *wire.Setup
	launcher *wire.AgentEnd
	inbox    chan wire.ToAgent
	finished chan struct{}

	listing  map[string]string // by hash
	server   atomic.Pointer[server]
	upstream *wire.AgentEnd // nil while the launcher sends
	hangUp   func()         // on upstream

	wanted wire.WantBlobs // what has been asked for, and is yet to be read

	progress wire.StagingProgress // not yet reported
	reported time.Time
}

// NewReceiver returns the Receiver of a job that stages files. Whatever it starts ends with ctx.
func NewReceiver(ctx context.Context, setup *wire.Setup, launcher *wire.AgentEnd) *Receiver {
	return &Receiver{
		ctx: ctx, setup: setup, launcher: launcher, inbox: make(chan wire.ToAgent), finished: make(chan struct{}),
		listing: map[string]string{}, hangUp: func() {},
	}
}

// Deliver takes a FilePart or an Upstream from the launcher. It waits until that is needed, or never will be.
func (r *Receiver) Deliver(message wire.ToAgent) {
	select {
	case r.inbox <- message:
	case <-r.finished:
	case <-r.ctx.Done():
	}
}

// Finish says that this host gets nothing more. It goes on serving the next one.
func (r *Receiver) Finish() {
	close(r.finished)
	r.dropUpstream()
	r.server.Load().finish()
	r.report()
}

// StopListening frees the port at which a host that is late could still ask for files. r may be nil.
func (r *Receiver) StopListening() {
	if r != nil {
		r.server.Load().stopListening()
	}
}

// LeaveChain makes both this host and the next one turn to the launcher.
func (r *Receiver) LeaveChain() {
	r.dropUpstream()
	if s := r.server.Load(); s != nil {
		s.stop()
	}
}

func (r *Receiver) dropUpstream() {
	r.hangUp()
	r.upstream = nil
}

// Listing returns the parts of the listing that are not among known.
func (r *Receiver) Listing(known []listing.Part) (parts []listing.Part, err error) {
	clear(r.listing)
	for _, part := range known {
		r.listing[part.Hash] = part.Data
	}
	missing := slices.DeleteFunc(slices.Clone(r.setup.Staging.Listing), func(blob wire.Blob) bool { return r.listing[blob.Hash] != "" })
	r.joinChainFor(missing)
	s := r.server.Load()
	err = r.receive(missing, func(i int) error {
		var data strings.Builder
		if err := r.copyBlob(&data, missing[i]); err != nil {
			return err
		}
		part := listing.Part{Hash: missing[i].Hash, Data: data.String()}
		r.listing[part.Hash], parts = part.Data, append(parts, part)
		s.update(func() { s.listing[part.Hash] = part.Data })
		return nil
	})
	return parts, err
}

// Files gets the files of the listing that are missing. Each arrives at the path partial, and is installed once it is whole.
func (r *Receiver) Files(missing []wire.File, update *workdir.Update, partial string) error {
	blobs, isMissing := make([]wire.Blob, len(missing)), map[string]bool{}
	for i, f := range missing {
		blobs[i], isMissing[f.Name] = f.Blob, true
	}
	r.joinChainFor(blobs)
	s, dir := r.server.Load(), update.Path()
	s.update(func() {
		for _, data := range r.listing {
			for _, f := range (listing.Part{Data: data}).Files() {
				if !isMissing[f.Name] {
					s.paths[f.Hash] = dir + "/" + f.Name
				}
			}
		}
	})
	return r.receive(blobs, func(i int) error {
		f := missing[i]
		err := r.receiveFile(f, partial)
		if err == nil {
			err = update.Install(f, partial)
		}
		if err != nil {
			_ = os.Remove(partial)
			return fmt.Errorf("%q: %w", listing.SourceOf(f, r.setup.Dir), err)
		}
		s.update(func() { s.paths[f.Hash] = dir + "/" + f.Name })
		return nil
	})
}

func (r *Receiver) receiveFile(f wire.File, partial string) error {
	if f.Link != "" {
		return os.Symlink(f.Link, partial)
	}
	file, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, workdir.Mode(f))
	if err != nil {
		return err
	}
	s := r.server.Load()
	s.update(func() { s.paths[f.Hash], s.arriving = partial, f.Hash })
	defer s.update(func() { s.paths[f.Hash], s.arriving = "", "" })
	return errors.Join(r.copyBlob(file, f.Blob), file.Close())
}

// joinChainFor joins the chain if there is much to get, and this host has not joined it before.
func (r *Receiver) joinChainFor(blobs []wire.Blob) {
	if !r.UseChain || sizeOf(blobs) < chainFrom || r.server.Load() != nil {
		return
	}
	key, err := dialback.ParseKey(r.setup.Staging.PeerKey) // only here, since the first call computes a large table
	if err != nil {
		return
	}
	s, invitation := newServer(r.ctx, r.setup, key)
	s.update(func() { maps.Copy(s.listing, r.listing) })
	r.server.Store(s)
	r.launcher.Send(wire.JoinChain{Invitation: invitation})
	answer, _ := r.fromLauncher().(wire.Upstream)
	if answer.Invitation == "" {
		return
	}
	calling, cancel := context.WithTimeout(r.ctx, callTimeout)
	defer cancel()
	if stream, err := dialback.Call(calling, answer.Invitation, key); err == nil {
		r.upstream = wire.NewAgentEnd(stream, stream)
		_, r.hangUp = watchPeer(r.ctx, stream, r.upstream)
	}
}

func sizeOf(blobs []wire.Blob) (size int64) {
	for _, blob := range blobs {
		size += blob.Size
	}
	return size
}

// fromLauncher returns nil if the job has ended.
func (r *Receiver) fromLauncher() wire.ToAgent {
	select {
	case message := <-r.inbox:
		return message
	case <-r.ctx.Done():
		return nil
	}
}

// receive asks for blobs, and has take read each with copyBlob.
func (r *Receiver) receive(blobs []wire.Blob, take func(i int) error) error {
	r.progress.Expected += sizeOf(blobs)
	r.ask(blobs)
	for i := range blobs {
		err := take(i)
		if errors.Is(err, ErrChanged) && r.upstream != nil { // a rank may have changed the other host's copy
			r.LeaveChain()
			r.progress.Expected += blobs[i].Size
			r.ask(blobs[i:])
			err = take(i)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Receiver) ask(blobs []wire.Blob) {
	r.wanted = wire.WantBlobs{}
	for _, blob := range blobs {
		if blob.Size > 0 {
			r.wanted.Blobs = append(r.wanted.Blobs, blob)
		}
	}
	if r.wanted.Blobs != nil {
		cmp.Or(r.upstream, r.launcher).Send(r.wanted)
	}
}

// copyBlob writes the next blob that was asked for to w, and checks it.
func (r *Receiver) copyBlob(w io.Writer, blob wire.Blob) error {
	hash, s := sha256.New(), r.server.Load()
	for r.wanted.Skip < blob.Size {
		data := r.nextPart()
		if len(data) == 0 {
			return cmp.Or(context.Cause(r.ctx), ErrChanged)
		}
		if _, err := io.MultiWriter(w, hash).Write(data); err != nil {
			return err
		}
		s.update(func() { s.writes++ })
		r.wanted.Skip += int64(len(data))
		r.progress.Received += int64(len(data))
		if time.Since(r.reported) > progressInterval {
			r.report()
		}
	}
	if blob.Size > 0 {
		r.wanted = wire.WantBlobs{Blobs: r.wanted.Blobs[1:]}
	}
	if hex.EncodeToString(hash.Sum(nil)) != blob.Hash {
		return ErrChanged
	}
	return nil
}

// nextPart returns the next bytes of the current blob, or none if not even the launcher can send them.
func (r *Receiver) nextPart() []byte {
	if r.upstream != nil {
		envelope, err := r.upstream.Receive()
		if part, _ := envelope.Message.(wire.FilePart); err == nil && len(part.Data) > 0 {
			return part.Data
		}
		r.dropUpstream()
		r.launcher.Send(r.wanted)
	}
	part, _ := r.fromLauncher().(wire.FilePart)
	return part.Data
}

func (r *Receiver) report() {
	if r.progress != (wire.StagingProgress{}) {
		r.launcher.Send(r.progress)
	}
	r.progress, r.reported = wire.StagingProgress{}, time.Now()
}
