//go:build cgo

package jobtest

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/launcher"
)

var verdictJobs = flag.Int("soak.verdicts", len(mishaps), "how many jobs TestHeavyVerdicts runs")

// A mishap is something that goes wrong in one rank, while the others wait for it in a collective.
type mishap struct {
	name     string
	truth    launcher.Fault
	when     string // a condition in sh
	script   string // the rank fails as this does
	costs    cost
	attempts int
}

// A cost is what a job may give up for a mishap.
type cost int

const (
	costsNothing cost = iota
	costsCard
	costsHost
	costsTrial // the rank is moved until the failure has followed it to another host, and then nothing is avoided
)

const (
	once      = `[ $GORUN_ATTEMPT = 0 ]`
	always    = `true`
	onBadCard = `[ $CUDA_VISIBLE_DEVICES = $BAD_CARD ]`
	onBadHost = `[ $GORUN_HOST = $BAD_HOST ]`

	change    = `"$FAKE_NVML_DIR/change" `
	keyError  = `python3 -S -c '{}["label"]'`
	cudaError = `; python3 -S -c 'raise RuntimeError("CUDA error: unspecified launch failure")'`
	ncclError = `; python3 -S -c 'raise RuntimeError("NCCL error: remote process exited or there was a network error")'`
	// noEvidence is the one script whose verdict may be unknown.
	noEvidence = "true" + cudaError
	// agentPID is that of the parent of the rank, which is the script's parent.
	agentPID = `$(cut -d' ' -f4 /proc/$PPID/stat)`

	soakAttempts = 6
)

var mishaps = []mishap{
	{"an exit", "program", once, "exit 3", costsNothing, 2},
	{"an exit of status 1", "program", once, "echo bad input >&2; exit 1", costsNothing, 2},
	{"a segmentation fault", "program", once, "kill -SEGV $PPID", costsNothing, 2},
	{"an exception", "program", once, keyError, costsNothing, 2},
	{"an exception each time", "program", always, keyError, costsNothing, soakAttempts},
	{"an exit each time", "program", always, "exit 3", costsTrial, soakAttempts},
	{"a bad kernel each time", "program", always, change + "xid $PROGRAM_XID" + cudaError, costsNothing, soakAttempts},
	{"an assertion in a kernel", "program", once, change + "xid 43" + cudaError, costsNothing, 2},
	{"an exit after harmless Xids", "program", once, change + "remap-pending 1 xid 63 xid 45; exit 3", costsNothing, 2},
	{"an exception as a port flaps", "program", once, change + "link_downed 1; " + keyError, costsNothing, 2},
	{"an exception on a hot card", "program", once, change + "clock-reasons 64; " + keyError, costsNothing, 2},

	{"an error of memory or NVLink", "gpu", onBadCard, change + "recovery 1 xid $HARDWARE_XID" + cudaError, costsCard, 2},
	{"one that the driver forgives", "gpu", onBadCard, change + "xid $HARDWARE_XID" + cudaError, costsCard, 3},
	{"an abort on a broken card", "gpu", onBadCard, change + "xid $RESET_XID; kill -ABRT $PPID", costsCard, 2},
	{"a program's Xid on a broken card", "gpu", onBadCard, change + "xid $PROGRAM_XID xid $RESET_XID; exit 3", costsCard, 2},
	{"a card that its peers miss first", "gpu", onBadCard, change + "xid $RESET_XID" + ncclError, costsCard, 2},
	{"a reset with no Xid", "gpu", onBadCard, change + "recovery 1" + cudaError, costsCard, 2},
	{"a failed remapping", "gpu", onBadCard, change + "remap-failed 1" + cudaError, costsCard, 2},
	{"a contained error", "gpu", once, change + "xid 94" + cudaError, costsNothing, 2},
	{"a card that says nothing", "gpu", once, noEvidence, costsNothing, 2},

	{"a card off the bus", "host", onBadHost, change + "xid 79 lost 1" + cudaError, costsHost, 2},
	{"a host that needs a reboot", "host", onBadHost, change + "recovery 2" + cudaError, costsHost, 2},
	{"a killed agent", "host", onBadHost, "kill -KILL " + agentPID, costsHost, 2},
	{"a frozen agent", "host", onBadHost, "kill -STOP " + agentPID, costsHost, 2},

	{"a port that flaps once", "network", once, change + "link_downed 1" + ncclError, costsNothing, 2},
	{"a port that keeps flapping", "network", onBadHost, change + "link_downed $((GORUN_ATTEMPT + 1))" + ncclError, costsHost, 3},
	{"a dead data link", "network", onBadHost, "tc qdisc replace dev eth1 root pfifo limit 0", costsHost, 2},
}

// decoys are signs that explain no failure. One of them shows on the card next to the victim's.
var decoys = []string{"clock 1980", "xid 45", "xid 92", "xid 145", "xid 999", "remap-pending 1 xid 63", "clock-reasons 4", "symbol_error 500"}

// newSoakJob draws a mishap's victim, moment, Xids and decoy.
func newSoakJob(number int, m mishap, random *rand.Rand) soakJob {
	oneOf := func(xids ...int) int { return xids[random.IntN(len(xids))] }
	return soakJob{
		number: number, mishap: m, rank: random.IntN(4), steps: random.IntN(50), decoy: decoys[random.IntN(len(decoys))],
		xids: fmt.Sprintf("PROGRAM_XID=%d HARDWARE_XID=%d RESET_XID=%d", oneOf(11, 13, 25, 31, 32, 43, 69, 80), oneOf(48, 54, 74, 171, 172),
			oneOf(46, 62, 64, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158)),
	}
}

// TestHeavyVerdicts runs jobs of four Go ranks on two hosts, with a spare host and a spare card on each. One rank has a
// mishap. No verdict may be wrong, at most 5% may be unknown, and the job must leave exactly what is bad.
// Each run of len(mishaps) jobs has every mishap once, in a seeded order.
func TestHeavyVerdicts(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	testenv.Program(t, "python3")
	random, jobs := rand.New(rand.NewPCG(*soakSeed, 0)), make(chan soakJob, *verdictJobs)
	var order []int
	for i := range *verdictJobs {
		if i%len(mishaps) == 0 {
			order = random.Perm(len(mishaps))
		}
		jobs <- newSoakJob(i, mishaps[order[i%len(mishaps)]], random)
	}
	close(jobs)

	var mu sync.Mutex
	counts, verdicts := map[launcher.Fault]int{}, 0
	// A job mostly waits for time limits, so there are more clusters than CPUs. Subtests that are parallel would be held to those.
	var clusters sync.WaitGroup
	for i := range min(4+*verdictJobs/20, 8) {
		clusters.Go(func() {
			t.Run(fmt.Sprint("cluster", i), func(t *testing.T) {
				s := newSoakSite(t)
				for job := range jobs {
					faults := job.run(s)
					if t.Failed() {
						t.Fatalf("job %+v, with -soak.seed %d", job, *soakSeed)
					}
					mu.Lock()
					for _, fault := range faults {
						counts[fault]++
						verdicts++
					}
					mu.Unlock()
				}
			})
		})
	}
	clusters.Wait()
	t.Logf("%d jobs had %d verdicts: %v", *verdictJobs, verdicts, counts)
	if *verdictJobs >= len(mishaps) && 20*counts[launcher.FaultUnknown] > verdicts {
		t.Error("more than 5% of the verdicts are unknown")
	}
}

type soakSite struct {
	cardSite
	hosts map[string]fakenvml.Host
}

func newSoakSite(t *testing.T) soakSite {
	s := soakSite{cardSite: cardSite{site: localSite(t)}, hosts: map[string]fakenvml.Host{}}
	s.cluster = testcluster.Start(t, testcluster.Names(3)...)
	s.cluster.SetLinks(t, "10gbit", "10gbit")
	for _, host := range s.cluster.Hosts {
		s.hosts[host] = fakenvml.Host{Cards: make([]fakenvml.Card, 3), Ports: []fakenvml.Port{{}}}
	}
	env := fakenvml.Env(t, s.hosts)
	s.driver = strings.TrimPrefix(env[0], "LD_LIBRARY_PATH=")
	env = slices.DeleteFunc(env, func(variable string) bool { return strings.HasPrefix(variable, "SYSFS_PATH=") })
	for _, host := range s.cluster.Hosts {
		s.cluster.Setenv(t, host, slices.Concat(s.env, env, []string{"SYSFS_PATH=" + fakenvml.Sysfs(s.driver, host)})...)
	}
	return s
}

// repair undoes what a mishap has done to a host.
func (s soakSite) repair(host string) {
	if err := fakenvml.Describe(s.driver, s.hosts); err != nil {
		s.Fatal(err)
	}
	s.cluster.Shell(s, host, "tc qdisc replace dev eth1 root pfifo limit 1000")
	for _, name := range s.cluster.Hosts {
		s.cluster.Shell(s, name, "ip neigh flush dev eth1")
	}
}

type soakJob struct {
	mishap
	number, rank int
	steps        int // the collectives before the mishap
	xids, decoy  string
}

var avoidedHardware = regexp.MustCompile(`(avoiding|; and|trying without) (node\d(?::gpu\d)?),`)

// run runs the job, checks it, and returns its verdicts.
func (job soakJob) run(s soakSite) (faults []launcher.Fault) {
	host, card := "node"+strconv.Itoa(1+job.rank/2), job.rank%2
	defer s.repair(host)
	decoy := fmt.Sprintf("! %s || %s -g %s %s", once, change, fakenvml.UUID(host, 1-card), job.decoy)
	script := fmt.Sprintf("BAD_HOST=%s BAD_CARD=%s %s; %s; %s || exit 0; %s", host, fakenvml.UUID(host, card), job.xids, decoy, job.when, job.script)
	j := s.gorun(sixRanks, "-n=4", "--spares", "--max-restarts", strconv.Itoa(soakAttempts-1), "--restart-delay=0", "--iface=eth1", "--bind-to=none",
		"--heartbeat-timeout=8s", "--grace=0.5", "--report=report.json", s.testRank(), "run", strconv.Itoa(job.rank), script, strconv.Itoa(job.steps)).begin()
	status, attempts := j.status(), s.report().Attempts
	defer func() {
		if s.Failed() {
			s.Log(j)
		}
	}()
	if len(attempts) != job.attempts || (status != 0) != (job.when == always) {
		s.Errorf("status %d after %d attempts, want %d attempts", status, len(attempts), job.attempts)
	}
	for i, attempt := range attempts {
		if attempt.Status != 0 {
			faults = append(faults, attempt.Fault)
		}
		if attempt.Status != 0 && attempt.Fault != job.truth && (attempt.Fault != launcher.FaultUnknown || job.script != noEvidence) {
			s.Errorf("attempt %d has the fault %q, want %s", i, attempt.Fault, job.truth)
		}
		for _, first := range []string{"node1", "node2"} {
			if !slices.Contains(attempt.Hosts, first) && (first != host || job.costs < costsHost) {
				s.Errorf("attempt %d does without %s, which is healthy", i, first)
			}
		}
	}
	stderr := j.stderr.String()
	for _, avoided := range avoidedHardware.FindAllStringSubmatch(stderr, -1) {
		isTrial, name := avoided[1] == "trying without", avoided[2]
		isVictim := job.costs >= costsCard && name == fmt.Sprint(host, ":gpu", card) || job.costs >= costsHost && name == host
		if !isVictim || isTrial != (job.costs == costsTrial) {
			s.Errorf("gorun says %q of healthy hardware, or tries without bad hardware", avoided[0])
		}
	}
	_, afterTrial, followed := strings.Cut(stderr, "the same failure has followed")
	if job.costs == costsTrial && (!followed || avoidedHardware.MatchString(afterTrial)) {
		s.Error("hardware is still avoided, although the failure has followed the rank")
	}
	if moved := strings.Contains(stderr, "the mapping has changed"); moved != (job.costs != costsNothing) {
		s.Errorf("a rank was moved: %v", moved)
	}
	if !eventually(func() bool { return len(s.processes()) == 0 }) {
		s.Errorf("left running: %v", s.processes())
	}
	return faults
}
