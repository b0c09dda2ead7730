package hangtest_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func init() {
	maps.Copy(programs, map[string]program{
		"bulk": func(c *collective.Comm, _ int) error { return bulk(c, 6) },
		"bulk across a cut": func(c *collective.Comm, rank int) error {
			more := func(c *collective.Comm) error { return bulk(c, 6) }
			return errors.Join(bulk(c, 2), acrossCut(more, more)(c, rank))
		},
	})
}

// bulk sends messages of 4 MiB from rank 0 to rank 1, which checks them.
func bulk(c *collective.Comm, messages int) error {
	want, got := make([]int32, 1<<20), make([]int32, 1<<20)
	for message := range messages {
		for i := range want {
			want[i] = int32(i + message)
		}
		if c.Rank() == 0 {
			copy(got, want)
		}
		if err := errors.Join(collective.Bcast(c, got, 0), c.Barrier()); err != nil {
			return err
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("message %d is wrong", message)
		}
	}
	return nil
}

// The drivers give all these links one speed, and the connection itself is on the slow one.
func TestHeavyLinksCarryTheirShare(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	cluster := testcluster.Start(t, "node1", "node2")
	cluster.SetLinks(t, "5mbit", "100mbit", "50mbit", "100mbit")
	cluster.Shell(t, testcluster.Head, `ip link set v1-3 nomaster`)
	job := cluster.Command(testcluster.Head, testenv.Build(t, "cmd/gorun"), append([]string{"--ports", "20000-20001"}, arguments(t, "node1,node2", "bulk")...)...)
	out, _ := job.CombinedOutput()
	wantEnd(t, job.Cmd, string(out), 0, "")
	var sent []float64
	for field := range strings.FieldsSeq(cluster.Shell(t, "node1", `cat /sys/class/net/eth[012]/statistics/tx_bytes`)) {
		bytes, _ := strconv.ParseFloat(field, 64)
		sent = append(sent, bytes)
	}
	if slow, half := sent[0]/sent[1], sent[2]/sent[1]; slow > 0.12 || half < 0.35 || half > 0.7 {
		t.Errorf("links of 5, 100 and 50 Mbit/s carried %.0f bytes", sent)
	}
}

func TestHeavyLinkThatDropsLongPacketsIsLeftOut(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	cluster := testcluster.Start(t, "node1", "node2")
	cluster.SetLinks(t, "200mbit", "200mbit")
	cluster.Shell(t, "node1", `tc qdisc replace dev eth1 root tbf rate 200mbit burst 1000 latency 200ms`) // no longer packet fits
	job := cluster.Command(testcluster.Head, testenv.Build(t, "cmd/gorun"), append([]string{"--heartbeat-timeout", heartbeatTimeout.String()}, arguments(t, "node1,node2", "bulk")...)...)
	out, _ := job.CombinedOutput()
	wantEnd(t, job.Cmd, string(out), 0, "")
}

func TestHeavyBrokenSecondLinkIsNamed(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	cluster := testcluster.Start(t, "node1", "node2")
	cluster.SetLinks(t, "200mbit", "200mbit")
	job, report := onCluster(t, cluster, "bulk across a cut", `ip neigh replace 10.77.1.2 dev eth1 lladdr 02:00:00:00:00:01`, "", heartbeatTimeout)
	wantEnd(t, job, report, 1, `rank . on node. waits in .* rank . on node., but the connection between them broke \(on the link from 10.77.1.. to 10.77.1..: nothing has come back`)
}

func TestHeavyCheckNamesSlowLinks(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Names(4)...)
	cluster.SetLinks(t, "100mbit", "50mbit")
	cluster.Shell(t, "node2", `tc qdisc replace dev eth0 root tbf rate 20mbit burst 128k latency 200ms`)
	cluster.Shell(t, testcluster.Head, `ip link set v3-1 nomaster`)
	began := time.Now()
	job := cluster.Command(testcluster.Head, testenv.Build(t, "cmd/gorun"), "check", "--bandwidth", "--format=json", "--no-gpu", "--host", strings.Join(cluster.Hosts, ","))
	out, _ := job.Output()
	t.Logf("the check took %v", time.Since(began))
	wantEnd(t, job.Cmd, string(out), 1, `(?s)eth0 sends \S+ Mbit/s, where \S+ Mbit/s is usual.*eth1 sends nothing and receives nothing`)
	var report struct {
		Hosts []struct {
			Host  string
			Links []struct {
				Interface string
				OK        bool
			}
		}
	}
	err := json.Unmarshal(out, &report)
	var slow []string
	for _, host := range report.Hosts {
		for _, link := range host.Links {
			if !link.OK {
				slow = append(slow, host.Host+" "+link.Interface)
			}
		}
	}
	if want := []string{"node2 eth0", "node4 eth1"}; err != nil || !slices.Equal(slow, want) {
		t.Errorf("%v are called slow (%v), want %v:\n%s", slow, err, want, out)
	}
}
