// Package transfer carries staged files from the launcher's [Source] to each host's [Receiver].
//
// Files, and the parts of their listing, are blobs that are known by their hashes. A host asks for those that it lacks,
// and checks what it gets. If it needs many bytes it joins a chain: it gets them from the host that joined before it, and
// serves the next one while they still arrive, so every link carries one copy. A host that cannot reach the one before it,
// or loses it, asks the launcher for the rest.
package transfer

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/launcher/internal/listing"
	"github.com/gorun-hpc/gorun/launcher/internal/manifest"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/dialback"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// partSize is the unit of sending. Each host of a chain delays the next by one.
const partSize = 32 << 10

// A Source is the launcher's end of all transfers of one manifest. It is safe for concurrent use.
type Source struct {
	*manifest.Manifest
	dir     string
	staging wire.Staging
	listing map[string]string        // by hash
	paths   func() map[string]string // by hash

	expected, received atomic.Int64
	inPlace            sync.Map // the names of the hosts that see the launcher's own files
	names              sync.Map // the results of NamesFrom

	mu   sync.Mutex
	last string // the invitation of the host at the end of the chain
}

// NewSource returns the Source for a manifest of the launcher's directory dir. synced says whether that has --sync's files.
func NewSource(m *manifest.Manifest, dir string, synced bool) *Source {
	s := &Source{Manifest: m, dir: dir, listing: map[string]string{}}
	s.staging = wire.Staging{ID: rand.Text(), Origin: dir, Trees: m.Trees, Sync: synced, Samples: m.Samples, PeerKey: dialback.NewKey().Secret()}
	s.staging.Logs = m.Logs
	if real, err := filepath.EvalSymlinks(dir); err == nil {
		s.staging.Origin = real
	}
	s.staging.HasProgram = slices.ContainsFunc(m.Programs, func(program *wire.File) bool { return program != nil })
	for _, part := range listing.Encode(m.Files, dir) {
		s.listing[part.Hash] = part.Data
		s.staging.Listing = append(s.staging.Listing, wire.Blob{Hash: part.Hash, Size: int64(len(part.Data))})
	}
	s.paths = sync.OnceValue(func() map[string]string {
		paths := make(map[string]string, len(m.Files))
		for _, f := range m.Files {
			if f.Link == "" {
				paths[f.Hash] = f.Source
			}
		}
		return paths
	})
	return s
}

// Staging returns what a host is told about the files.
func (s *Source) Staging(host string) *wire.Staging {
	staging := s.staging
	_, staging.InPlace = s.inPlace.Load(host)
	return &staging
}

// NamesFrom returns the relative names by which the ranks of a program with this Dir find staged files.
func (s *Source) NamesFrom(dir string) map[string]bool {
	if known, ok := s.names.Load(dir); ok {
		return known.(map[string]bool)
	}
	names := map[string]bool{}
	if below, ok := s.staging.Below(s.dir, dir); ok {
		prefix := strings.TrimPrefix(below+"/", "./")
		for _, f := range s.Files {
			if name, ok := strings.CutPrefix(f.Name, prefix); ok {
				names[name] = true
			}
		}
	}
	s.names.Store(dir, names)
	return names
}

// SetInPlace notes that a host sees the launcher's own files, so that its next agent need not find that out.
func (s *Source) SetInPlace(host string) { s.inPlace.Store(host, true) }

// Progress returns how many bytes have arrived on all hosts, of those that they have asked for.
func (s *Source) Progress() (received, expected int64) { return s.received.Load(), s.expected.Load() }

// Handle acts on a Receiver's message, without blocking. Whatever it starts ends with ctx.
func (s *Source) Handle(ctx context.Context, conn *wire.LauncherEnd, message wire.ToLauncher) {
	switch m := message.(type) {
	case wire.WantBlobs:
		go send(ctx, conn, m, s.open)
	case wire.JoinChain:
		s.mu.Lock()
		defer s.mu.Unlock()
		conn.Send(wire.Upstream{Invitation: s.last})
		if m.Invitation != "" {
			s.last = m.Invitation
		}
	case wire.StagingProgress:
		s.expected.Add(m.Expected)
		s.received.Add(m.Received)
	}
}

// open opens only what is in the manifest, whatever a host asks for.
func (s *Source) open(hash string) (io.ReadCloser, error) {
	if part, ok := s.listing[hash]; ok {
		return io.NopCloser(strings.NewReader(part)), nil
	}
	if path, ok := s.paths()[hash]; ok {
		return os.Open(path)
	}
	return nil, fs.ErrNotExist
}

// send answers WantBlobs, for the launcher or for an agent. It has about two parts in memory at a time.
func send(ctx context.Context, conn *wire.LauncherEnd, want wire.WantBlobs, open func(hash string) (io.ReadCloser, error)) {
	w, buffer := &partWriter{ctx: ctx, conn: conn}, make([]byte, partSize)
	sendBlob := func(blob wire.Blob, skip int64) bool {
		content, err := open(blob.Hash)
		if err != nil {
			return false
		}
		defer content.Close()
		_, _ = io.CopyN(io.Discard, content, skip)
		n, _ := io.CopyBuffer(w, io.LimitReader(content, blob.Size-skip), buffer)
		return n == blob.Size-skip
	}
	for _, blob := range want.Blobs {
		if !sendBlob(blob, want.Skip) {
			conn.Send(wire.FilePart{})
			return
		}
		want.Skip = 0
	}
}

// A partWriter sends each write as a FilePart.
type partWriter struct {
	ctx       context.Context
	conn      *wire.LauncherEnd
	unflushed int
}

func (w *partWriter) Write(p []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	w.conn.Send(wire.FilePart{Data: bytes.Clone(p)})
	w.unflushed += len(p)
	if w.unflushed >= 2*partSize {
		w.conn.Flush(w.ctx)
		w.unflushed = 0
	}
	return len(p), nil
}
