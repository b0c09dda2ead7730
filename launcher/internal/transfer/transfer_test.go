package transfer

import (
	"bytes"
	"errors"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/manifest"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/workdir"
)

// large is enough to make a host join the chain, and is not a whole number of parts.
const large = 3*chainFrom + 5

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// writeFile writes seeded random bytes, so that a part in the wrong place shows.
func writeFile(t *testing.T, path string, size int, seed byte) {
	t.Helper()
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(content)
	_ = os.Remove(path) // a staged file is read-only
	must(t, os.WriteFile(path, content, 0o600))
}

func sourceOf(t *testing.T, dir string) *Source {
	t.Helper()
	m, err := manifest.NewLister(dir).List(t.Context(), manifest.Request{Paths: []string{"."}})
	must(t, err)
	return NewSource(m, dir, false)
}

// A testHost stages a source's files below a root of its own, as an agent does.
type testHost struct {
	*Receiver
	source       *Source
	root         string
	fromLauncher atomic.Int64 // the bytes of files, without the listing, that it has asked the launcher for
}

func connect(t *testing.T, source *Source, root string) *testHost {
	near, far := net.Pipe()
	launcher, agent := wire.NewLauncherEnd(near, near), wire.NewAgentEnd(far, far)
	t.Cleanup(func() {
		_, _ = near.Close(), far.Close()
		launcher.Close()
		agent.Close()
	})
	ctx, setup := t.Context(), &wire.Setup{Dir: source.dir, Staging: source.Staging(root)}
	setup.Interfaces = []string{"127.0.0.0/8"}
	h := &testHost{Receiver: NewReceiver(ctx, setup, agent), source: source, root: root}
	h.UseChain = true
	go func() {
		for envelope, err := launcher.Receive(); err == nil; envelope, err = launcher.Receive() {
			if want, ok := envelope.Message.(wire.WantBlobs); ok && !slices.Contains(setup.Staging.Listing, want.Blobs[0]) {
				h.fromLauncher.Add(sizeOf(want.Blobs) - want.Skip)
			}
			source.Handle(ctx, launcher, envelope.Message)
		}
	}()
	go func() {
		for envelope, err := agent.Receive(); err == nil; envelope, err = agent.Receive() {
			h.Deliver(envelope.Message)
		}
	}()
	return h
}

func (h *testHost) dir() workdir.Dir        { return workdir.For(h.root, "launcher", h.source.dir) }
func (h *testHost) path(name string) string { return filepath.Join(h.dir().Path(), name) }
func (h *testHost) partial() string         { return filepath.Join(h.root, "partial") }

// stage returns the error of receiving the files.
func (h *testHost) stage(t *testing.T) error {
	t.Helper()
	defer h.Finish()
	staging := h.setup.Staging
	update, err := h.dir().Begin()
	must(t, err)
	defer update.Close()
	parts, err := h.Listing(update.Intact(staging.Listing))
	must(t, err)
	missing, err := update.Plan(parts, staging, false)
	must(t, err)
	if err := h.Files(missing, update, h.partial()); err != nil {
		return err
	}
	use, err := update.Finish(staging.ID)
	must(t, err)
	use.Release()
	return nil
}

// wantAll stages the files, and checks their content and how many of their bytes the launcher had to send.
func (h *testHost) wantAll(t *testing.T, fromLauncher int64) {
	t.Helper()
	must(t, h.stage(t))
	for _, f := range h.source.Files {
		want, err := os.ReadFile(f.Source)
		must(t, err)
		if got, err := os.ReadFile(h.path(f.Name)); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s differs from the launcher's file (%v)", f.Name, err)
		}
	}
	if got := h.fromLauncher.Load(); got != fromLauncher {
		t.Errorf("the launcher was asked for %d bytes, want %d", got, fromLauncher)
	}
}

func TestOnlyMissingFilesAreSent(t *testing.T) {
	t.Parallel()
	dir, root := t.TempDir(), t.TempDir()
	writeFile(t, dir+"/data", large, 1)
	writeFile(t, dir+"/empty", 0, 2)
	writeFile(t, dir+"/script", 100, 3)
	connect(t, sourceOf(t, dir), root).wantAll(t, large+100)
	connect(t, sourceOf(t, dir), root).wantAll(t, 0)
	writeFile(t, dir+"/script", 120, 4)
	connect(t, sourceOf(t, dir), root).wantAll(t, 120)
}

func TestChangedFileIsNotInstalled(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(t *testing.T, path string){
		"rewritten": func(t *testing.T, path string) { writeFile(t, path, large, 2) },
		"shortened": func(t *testing.T, path string) { must(t, os.Truncate(path, large/2)) },
		"deleted":   func(t *testing.T, path string) { must(t, os.Remove(path)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			writeFile(t, dir+"/data", large, 1)
			h := connect(t, sourceOf(t, dir), t.TempDir())
			change(t, dir+"/data")
			if err := h.stage(t); !errors.Is(err, ErrChanged) {
				t.Errorf("got %v, want ErrChanged", err)
			}
			for _, path := range []string{h.path("data"), h.partial()} {
				if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
					t.Errorf("%s was left behind (%v)", path, err)
				}
			}
		})
	}
}

func TestLauncherSendsWhatTheChainCannot(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spoil        func(t *testing.T, first *testHost)
		fromLauncher int64
	}{
		"the first host serves all": {func(*testing.T, *testHost) {}, 0},
		"its copy is short":         {func(t *testing.T, first *testHost) { writeFile(t, first.path("data"), 1000, 1) }, large - 1000 + 100},
		"its copy is wrong":         {func(t *testing.T, first *testHost) { writeFile(t, first.path("script"), 100, 3) }, 100},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			writeFile(t, dir+"/data", large, 1)
			writeFile(t, dir+"/script", 100, 2)
			source := sourceOf(t, dir)
			first := connect(t, source, t.TempDir())
			first.wantAll(t, large+100)
			c.spoil(t, first)
			connect(t, source, t.TempDir()).wantAll(t, c.fromLauncher)
		})
	}
}

func TestSourceOpensOnlyListedFiles(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	writeFile(t, dir+"/data", 10, 1)
	source := sourceOf(t, dir)
	for _, hash := range []string{"", "data", dir + "/data"} {
		if _, err := source.open(hash); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("opening %q: got %v", hash, err)
		}
	}
}
