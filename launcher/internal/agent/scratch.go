package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/gorun-hpc/gorun/launcher/internal/cache"
)

// A scratch is the random name of all that one agent leaves in the system. The guard chooses it, so
// either process can clean up. Most jobs create no file.
type scratch string

// tempPaths returns where the temporary directory may be, best first.
func (s scratch) tempPaths() []string {
	var paths []string
	for _, root := range tempRoots() {
		paths = append(paths, filepath.Join(root, "gorun-"+string(s)))
	}
	return append(paths, s.sharedMemoryPath()+"-tmp")
}

func (s scratch) sharedMemoryPath() string { return "/dev/shm/gorun-" + string(s) }

// partialPath holds the staged file that is arriving below one of workRoots.
func (s scratch) partialPath(root string) string {
	return filepath.Join(root, cache.PartialPrefix+string(s))
}

// socket is an abstract address, which vanishes with its process.
func (s scratch) socket(step int) string {
	return "@gorun/agent/" + string(s) + "/" + strconv.Itoa(step)
}

// tempRoom is enough for the small files through which MPI libraries find their server.
const tempRoom = 1 << 20

func (s scratch) tempDir() (string, error) {
	dir, err := firstUsable(s.tempPaths(), func(dir string) error {
		err := os.Mkdir(dir, 0o700)
		if errors.Is(err, fs.ErrExist) { // an earlier call chose it
			return nil
		}
		if err != nil {
			return err
		}
		if err = tryRoom(filepath.Join(dir, "room"), tempRoom); err != nil {
			_ = os.Remove(dir)
		}
		return err
	})
	if err != nil {
		return "", fmt.Errorf("there is no place for temporary files (%w); set TMPDIR in the host's login environment", err)
	}
	return dir, nil
}

func (s scratch) remove() {
	for _, path := range append(s.tempPaths(), s.sharedMemoryPath()) {
		_ = os.RemoveAll(path)
	}
	for _, root := range workRoots() {
		_ = os.Remove(s.partialPath(root))
	}
}
