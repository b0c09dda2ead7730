package pmi1

import (
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"
)

// RemoveSegments removes the shared memory that MPICH 5 leaves when a job is killed.
// It cannot be told where to keep that, but names it after a hash of the job's name.
func RemoveSegments(job string) {
	hash := fnv.New32a()
	hash.Write([]byte(job))
	paths, _ := filepath.Glob(fmt.Sprintf("/dev/shm/mpich_???_%x_*", hash.Sum32())) // the pattern is valid
	for _, path := range paths {
		_ = os.Remove(path) // a finished job removes its own
	}
}
