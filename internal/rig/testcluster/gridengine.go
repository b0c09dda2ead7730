package testcluster

import (
	_ "embed"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

//go:embed gridengine.sh
var gridEngineMaster string

// StartGridEngine runs Debian's Grid Engine, with its master on the head and a queue of 8 slots on each
// other host. Its parallel environments are "tight", which allows qrsh -inherit, and "loose", which does not.
// Commands then find it through SGE_ROOT; call Setenv before this, not after.
func (c *Cluster) StartGridEngine(t testing.TB) {
	t.Helper()
	for _, program := range []string{"/usr/sbin/sge_qmaster", "/usr/sbin/sge_execd", "qsub"} {
		testenv.Program(t, program)
	}
	root := filepath.Join(c.Dir, "gridengine")
	c.mu.Lock()
	for _, host := range append([]string{Head}, c.Hosts...) {
		c.env[host] = append(slices.Clip(c.env[host]), "SGE_ROOT="+root, "SGE_CELL=default")
	}
	c.mu.Unlock()

	c.Shell(t, Head, gridEngineMaster, c.Hosts...)
	for _, host := range c.Hosts {
		// Each daemon takes a job's TMPDIR for its own, and keeps its tasks' state there.
		c.Shell(t, host, `mount -t tmpfs none "$SGE_ROOT/tmp"; /usr/sbin/sge_execd`)
	}
	if !eventually(waitLimit, func() bool {
		out, _ := c.Command(Head, "qstat", "-f").Output()
		return strings.Count(string(out), "all.q@") == len(c.Hosts) && !strings.Contains(string(out), "-NA-")
	}) {
		t.Fatalf("Grid Engine's hosts do not come up:\n%s", c.Shell(t, Head, `tail "$1"/spool/*/messages "$1"/spool/*/*/messages`, root))
	}
	c.adopt()
}
