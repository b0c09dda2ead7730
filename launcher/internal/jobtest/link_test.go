package jobtest

import (
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// The launcher reaches every host over eth0, while node2 loses eth1, which the ranks use.
func TestHeavyJobsLeaveAHostWhoseDataLinkDies(t *testing.T) {
	testenv.Heavy(t)
	s := localSite(t)
	s.cluster = testcluster.Start(t, testcluster.Names(4)...)
	s.cluster.SetLinks(t, "10gbit", "10gbit")
	random := rand.New(rand.NewPCG(1, 2))
	var jobs []*job
	for range 50 {
		hosts := []string{"node1", "node2", "node3"}
		random.Shuffle(len(hosts), func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
		j := s.gorun("--host", strings.Join(hosts, ",")+",node4", "-n=3", "--spares", "--max-restarts=1", "--iface=eth1", "--bind-to=none",
			"--heartbeat-timeout=10s", "--grace=1s", s.testRank(), "late", strconv.Itoa(random.IntN(3)))
		jobs = append(jobs, j.begin().await("joined", 3))
	}
	s.cluster.Shell(t, testcluster.Head, "ip link set v1-1 nomaster")
	s.write("go", "", 0o644)
	for _, j := range jobs {
		j.wantExit(0, "avoiding node2, whose network link has failed")
		if avoided := regexp.MustCompile(`(avoiding|; and) node[134]`).FindString(j.stderr.String()); avoided != "" {
			t.Errorf("a healthy host is avoided:\n%s", j)
		}
	}
}
