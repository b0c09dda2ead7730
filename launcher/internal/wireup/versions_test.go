package wireup_test

import (
	"path/filepath"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func TestHeavySpawnOfAnOlderProgramIsRefused(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	s := newSite(t)
	parent := openMPI4.compile(t, dynamicSource)
	dir := filepath.Dir(parent)
	s.Shell(t, testcluster.Head, `cd "$1"; cp "$2" worker; cp "$2" older; echo >>older`, dir, parent)
	s.Shell(t, "node2", `cd "$1"; mount --bind older worker`, dir)
	// The program spawns itself, on the only free slot.
	job := s.command("--host", "node1:1,node2:1", "-n", "1", "./worker", "part", "1")
	job.Dir = dir
	s.finish(job).wantEnd(2, "cannot spawn", `node2: "./worker" differs`)
}
