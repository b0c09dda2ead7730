package e2e

import (
	"strconv"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// showPorts is a rank's script that prints every port on which its host listens, but for Slurm's own.
const showPorts = `ss -Hltnp | grep -v -e slurm -e srun -e salloc | awk '{ sub(/.*:/, "", $4); print $4 }'`

func TestHeavyPortsBoundAllThatListens(t *testing.T) {
	testenv.Heavy(t)
	s := newSlurmSite(t, "linuxproc")
	const flag = "--ports=20000-20007"
	// In a batch job the launcher's port is on a node too.
	_, output := s.submit("-N3", "gorun "+flag+` --torch sh -c "$1"`, `echo $MASTER_PORT; echo ${GORUN_PORTS#*-}; `+showPorts+`; exec `+testenv.Build(t, "examples/allreduce")+` >/dev/null`)
	lines := s.awaitOutput(output, statusLine, 1).lines()
	if len(lines) != 3*3+2 || lines[len(lines)-1] != "status 0" {
		t.Fatalf("want three ports from each rank and the launcher's, got %q", lines)
	}
	for _, line := range lines[:len(lines)-1] {
		if port, _ := strconv.Atoi(line); port < 20000 || port > 20007 {
			t.Errorf("%q is outside the range", line)
		}
	}

	// A firewall keeps one node from the range.
	s.Shell(t, "node2", `ip rule add ipproto tcp dport 20000-20007 prohibit`)
	r := s.finish(s.salloc("-N3", flag, "true")).exits(255, "node2", "can't call back", "--ports")
	if strings.Contains(testenv.WithoutDelayNotes(r.stderr), "node1") {
		t.Errorf("node1 is blamed too:\n%s", r.stderr)
	}
	s.finish(s.salloc("-N3", "--ports=20008-20009", "true")).exits(0)
	s.run("--ports=9-8", "true").exits(2, "--ports", "lower first")
	s.WantIdle(t)
}
