//go:build cgo

package jobtest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// working returns processes that each hold much of a card. The test's own process stands for a colleague's.
func working(pids ...int) (processes []fakenvml.Process) {
	for _, pid := range pids {
		processes = append(processes, fakenvml.Process{PID: pid, Memory: 4 << 30})
	}
	return processes
}

// siteWithColleague returns a site with n cards, on the first of which a colleague works.
func siteWithColleague(t *testing.T, n int) cardSite {
	host := fakenvml.WithGPUs(n)
	host.Cards[0].Processes = working(os.Getpid())
	return siteWithTrainer(t, host)
}

// siteWithTrainer adds the program ./train. It is a shell that has a file named nvidiactl in its memory, as a CUDA program does.
func siteWithTrainer(t *testing.T, host fakenvml.Host) cardSite {
	s := siteWithCards(t, host)
	copied := s.command("sh", "-c", "cp /bin/sh nvidiactl && ln -s nvidiactl train") // a file that this process wrote could be busy
	copied.begin().wantExit(0)
	return s
}

// trainer is a command whose last rank prints its pid. All ranks run until the file "done" exists.
var trainer = []string{"./train", "-c", `[ $((GORUN_RANK + 1)) != $GORUN_SIZE ] || echo "pid $$."; until [ -e done ]; do sleep 0.1; done`}

// train starts a job that ends with the trainer's command, and returns it with the pid that it prints.
func (s cardSite) train(args ...string) (*job, int) {
	j := s.run(slices.Concat(args, trainer)...)
	j.awaitIn(j.stdout.String, ".\n", 1)
	var pid int
	if _, err := fmt.Sscanf(j.stdout.String(), "pid %d.", &pid); err != nil {
		s.Fatalf("%v\n%s", err, j)
	}
	return j, pid
}

func (s cardSite) show(cards ...fakenvml.Card) {
	if err := fakenvml.Describe(s.driver, map[string]fakenvml.Host{fakenvml.AnyHost: {Cards: cards}}); err != nil {
		s.Fatal(err)
	}
}

func TestRankOnAColleaguesCardEndsTheJob(t *testing.T) {
	s := siteWithColleague(t, 3)
	j, pid := s.train("-n=2", "--max-restarts=1", "--restart-delay=0", "--report=report.json", "sh", "-c", `"$@"; true`, "wrapper")
	s.show(fakenvml.Card{Processes: working(os.Getpid(), pid)}, fakenvml.Card{}, fakenvml.Card{})
	j.wantCleanExit(1, "rank 1 on ", fmt.Sprintf(`runs "train" (pid %d) on GPU 0, which is in use`, pid), "pid "+strconv.Itoa(os.Getpid()),
		"the rank was given GPU 2", "CUDA_VISIBLE_DEVICES", "--gpu-busy avoid or ignore")
	if strings.Count(j.stdout.String(), "pid") != 1 {
		t.Errorf("the job has restarted\n%s", j)
	}
	report, _ := os.ReadFile(filepath.Join(s.dir, "report.json"))
	wantAll(t, string(report), `"cause": "exit"`)
}

func TestDaemonOnAColleaguesCardEndsTheJob(t *testing.T) {
	s := siteWithColleague(t, 2)
	leavesItsRank := `setsid -f sh -c 'until [ -e orphaned ]; do sleep 0.05; done; exec "$@"' daemon "$@"; touch orphaned; sleep 600`
	j, pid := s.train("-n=1", "sh", "-c", leavesItsRank, "wrapper")
	s.show(fakenvml.Card{Processes: working(os.Getpid(), pid)}, fakenvml.Card{})
	j.wantCleanExit(1, `: the job runs "train"`, "but the job was not given that GPU")
}

func TestRankOnAClaimedCardEndsTheJob(t *testing.T) {
	s := siteWithTrainer(t, fakenvml.WithGPUs(2))
	first, holder := s.train("-n=1", "--name=night")
	second, pid := s.train("-n=1")
	s.show(fakenvml.Card{Processes: working(holder, pid)}, fakenvml.Card{})
	second.wantExit(1, "on GPU 0, which is claimed by ", `job "night"`, "the rank was given GPU 1")
	s.write("done", "", 0o644)
	first.wantCleanExit(0)
}

func TestRankOnAColleaguesSliceEndsTheJob(t *testing.T) {
	card := fakenvml.Card{Slices: 3, Processes: working(os.Getpid())}
	s := siteWithTrainer(t, fakenvml.Host{Cards: []fakenvml.Card{card}})
	innocent, pid := s.train("-n=1")
	card.Processes = append(card.Processes, fakenvml.Process{PID: pid, Memory: 4 << 30, Slice: 1})
	s.show(card)
	intruder, pid := s.train("-n=1")
	card.Processes = append(card.Processes, working(pid)...)
	s.show(card)
	intruder.wantExit(1, "on GPU 0, which is in use", "the rank was given GPU 2")
	s.write("done", "", 0o644)
	innocent.wantCleanExit(0)
}

// The last job to start is ended for its process on the colleague's card, so the others have had the time to be.
func TestJobsThatMayUseAColleaguesCard(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{
		"no GPU":         {"--no-gpu"},
		"avoid":          {"--gpu-busy=avoid"},
		"ignore":         {"--gpu-busy=ignore", "-x=CUDA_VISIBLE_DEVICES=1"},
		"a rehearsal":    {"--launcher=local"},
		"a nested gorun": {"env", "-u", "CUDA_VISIBLE_DEVICES", testenv.Build(t, "cmd/gorun"), "-n=1", "--gpu-busy=ignore"},
	} {
		t.Run(name, func(t *testing.T) {
			s := siteWithColleague(t, 3)
			allowed, first := s.train(append([]string{"-n=1"}, flags...)...)
			s.show(fakenvml.Card{Processes: working(os.Getpid(), first)}, fakenvml.Card{}, fakenvml.Card{})
			intruder, second := s.train("-n=1")
			s.show(fakenvml.Card{Processes: working(os.Getpid(), first, second)}, fakenvml.Card{}, fakenvml.Card{})
			intruder.wantExit(1, "on GPU 0")
			s.write("done", "", 0o644)
			allowed.wantCleanExit(0)
		})
	}
}
