// Package storage decides where an agent keeps files on its host: temporary ones (Scratch), and those that the launcher
// stages (Stager). Package workdir manages the contents of the directory that staged files go to.
package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/gorun-hpc/gorun/launcher/internal/cache"
)

// A Scratch is the random name that is part of all of one agent's temporary files and sockets. The guard chooses it, so
// that either process can clean up. Most jobs create no file.
type Scratch string

// tempPaths returns where the temporary directory may be, best first.
func (s Scratch) tempPaths() []string {
	var paths []string
	for _, root := range slices.Compact([]string{os.TempDir(), "/tmp", "/var/tmp"}) {
		paths = append(paths, filepath.Join(root, "gorun-"+string(s)))
	}
	return append(paths, s.SharedMemoryPath()+"-tmp")
}

// SharedMemoryPath returns a path in /dev/shm that MPI libraries may create.
func (s Scratch) SharedMemoryPath() string { return "/dev/shm/gorun-" + string(s) }

// partialPath returns where a staged file is kept while it arrives. root is one of workRoots.
func (s Scratch) partialPath(root string) string {
	return filepath.Join(root, cache.PartialPrefix+string(s))
}

// stagingMarker returns a file that exists if the agent has staged files. Without it, cleaning up stays out of the home
// directory, whose server may be down. If it cannot be made, a partial file is left for a later job to prune.
func (s Scratch) stagingMarker() string { return s.SharedMemoryPath() + "-staging" }

// Socket returns the address at which a step's Go ranks reach the agent. It is abstract, so it vanishes with its
// process.
func (s Scratch) Socket(step int) string {
	return "@gorun/agent/" + string(s) + "/" + strconv.Itoa(step)
}

// tempRoom is enough for the small files through which MPI libraries find their server.
const tempRoom = 1 << 20

// TempDir creates the agent's private temporary directory, in the first place that has room.
func (s Scratch) TempDir() (string, error) {
	dir, err := firstUsable(s.tempPaths(), func(dir string) error {
		err := os.Mkdir(dir, 0o700)
		if errors.Is(err, fs.ErrExist) { // an earlier call chose it
			return nil
		}
		if err != nil {
			return err
		}
		err = tryRoom(filepath.Join(dir, "room"), tempRoom)
		if err != nil {
			_ = os.Remove(dir)
		}
		return err
	})
	if err != nil {
		return "", fmt.Errorf("there is no place for temporary files (%w); set TMPDIR in the host's login environment", err)
	}
	return dir, nil
}

// Remove deletes all the files that have this name.
func (s Scratch) Remove() {
	for _, path := range append(s.tempPaths(), s.SharedMemoryPath()) {
		_ = os.RemoveAll(path)
	}
	if _, err := os.Lstat(s.stagingMarker()); err != nil {
		return
	}
	for _, root := range workRoots() {
		_ = os.Remove(s.partialPath(root))
	}
	_ = os.Remove(s.stagingMarker())
}
