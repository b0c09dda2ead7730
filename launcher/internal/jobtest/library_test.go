package jobtest

import (
	"strings"
	"testing"
)

func TestMismatchEndsTheJob(t *testing.T) {
	onBothSites(t, func(s *site) {
		for what, odd := range map[string]string{
			"call": "Barrier", "count": "int32 x 3", "zero": "int32 x 0", "type": "float32 x 4", "operator": "Max", "root": "root 1",
		} {
			s.gorun(sixRanks, s.testRank(), "mismatch", "3", what).begin().wantCleanExit(1, "mismatched collectives", "rank 3 on node2 called", odd, "int32 x 4, Sum, root 0")
		}
	})
}

func TestConfinedHosts(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	for _, host := range s.cluster.Hosts {
		s.cluster.Shell(t, host, "mount -t tmpfs -o size=64m none /dev/shm")
	}
	j := s.gorun("--host=node1:2,node2:1", s.testRank(), "bulk", "80").begin().wantCleanExit(0)
	if n := strings.Count(j.stdout.String(), "finished"); n != 3 {
		t.Errorf("%d ranks finished, want 3\n%s", n, j)
	}
}

func TestUnreachableAgentIsAnError(t *testing.T) {
	onBothSites(t, func(s *site) {
		for _, spoil := range []string{"GORUN_AGENT=$GORUN_AGENT/gone", "-u GORUN_AGENT -u PMI_FD"} {
			j := s.script("exec env "+spoil+" "+s.testRank()+" loop 1").begin().wantCleanExit(1, "cannot join")
			if j.stdout.String() != "" {
				s.Errorf("ranks ran alone\n%s", j)
			}
		}
	})
}
