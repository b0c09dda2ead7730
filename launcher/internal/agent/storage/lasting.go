package storage

import (
	"bytes"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
)

// homeTimeout is how long a job waits for the home directory's server, which may be down, before it uses a local place.
const homeTimeout = time.Second

// KeepFile returns the path of a small file with this name and content, which it writes if need be. The file outlasts the
// job, and is in the home directory if possible. That is because what ranks start may read it later and on another host,
// as a batch job does that they submit.
func KeepFile(name string, content []byte) (string, error) {
	keep := func(dir string) error {
		if err := makePrivateDir(dir); err != nil {
			return err
		}
		path := filepath.Join(dir, name)
		if kept, _ := os.ReadFile(path); bytes.Equal(kept, content) {
			return nil
		}
		return renameio.WriteFile(path, content, 0o600, renameio.WithTempDir(dir))
	}
	inHome := make(chan string, 1)
	go func() {
		dir, _ := firstUsable(stateRoots(), keep) // the local places are tried next
		inHome <- dir
	}()
	select {
	case dir := <-inHome:
		if dir != "" {
			return filepath.Join(dir, name), nil
		}
	case <-time.After(homeTimeout):
	}
	dir, err := firstUsable(localRoots(), keep)
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, name), nil
}
