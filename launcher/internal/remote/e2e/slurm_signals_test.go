package e2e

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func TestHeavySlurmSignals(t *testing.T) {
	bothTrackers(t, func(t *testing.T, tracker string) {
		testenv.Heavy(t)
		s := newSlurmSite(t, tracker)
		rank := testenv.Build(t, "launcher/internal/jobtest/testrank")
		// linuxproc signals wrappers and workers itself.
		shielded, program := tracker == "pgid", `exec "$0" train $1`
		if shielded {
			program = `"$0" train $1; exit`
		}
		// The first rank saves at once, and the others take longer than the grace.
		program = `mkdir -p $2/$GORUN_RANK; cd $2/$GORUN_RANK; ` + program
		for _, status := range []string{"0", "99"} {
			dir := t.TempDir()
			id, output := s.submit("-N3", `"$@"; echo "gorun ended with $?."`, s.gorun, "--grace=200ms", "--leftovers=end", "--spares", "--max-restarts=2", "sh", "-c", program, rank, status, dir)
			s.awaitOutput(output, "ready", 3)
			s.Shell(t, head, `scancel --signal=USR1 "$1"`, id)
			s.awaitOutput(output, "got SIGUSR1", 3)
			s.Shell(t, head, `scancel --signal=TERM "$1"`, id)
			s.awaitOutput(output, "got SIGTERM", 3)
			s.write(dir+"/0/go", "")
			s.awaitOutput(output, "saved", 1)
			time.Sleep(time.Second)
			s.write(dir+"/1/go", "")
			s.write(dir+"/2/go", "")
			text := s.awaitOutput(output, "gorun ended with", 1).stdout
			unquoted := regexp.MustCompile(`(?m)^  \| .*`).ReplaceAllString(text, "") // a failure's report repeats the rank's lines
			for phrase, want := range map[string]int{
				"ready": 3, "got SIGUSR1": 3, "got SIGTERM": 3, "saved": 3, "lost": 0, "Slurm sent the ranks SIGTERM": 1, "gorun ended with " + status + ".": 1,
			} {
				if got := strings.Count(unquoted, phrase); got != want {
					t.Errorf("%q came %d times, want %d:\n%s", phrase, got, want, text)
				}
			}
			if shielded && strings.Contains(text, "worker died") {
				t.Errorf("a worker was signalled:\n%s", text)
			}
			s.WantIdle(t)
		}

		// Under salloc gorun gets no signal, and so sees Slurm kill ranks that do not finish saving.
		r := s.allocated("-N3", `mkfifo up; (read -r _ <up; scancel $SLURM_JOB_ID) &
			gorun -q --grace=200ms sh -c 'trap "" TERM; touch up$GORUN_RANK; until [ -e up0 -a -e up1 -a -e up2 ]; do sleep 0.1; done
				[ $GORUN_RANK != 0 ] || echo >up; sleep 600'`).exits(143, "Slurm sent the job SIGTERM, and then killed it")
		if strings.Contains(r.stderr, "lost") {
			t.Errorf("after scancel:\n%s%s", r.stdout, r.stderr)
		}
		s.WantIdle(t)
	})
}

func TestHeavySlurmsSignalEndsAWaitForGPUs(t *testing.T) {
	testenv.Heavy(t)
	s := newSlurmSite(t, "pgid")
	id, output := s.submit("-N1 --gres=gpu:1", `gorun -q -n 1 sh -c 'trap "" TERM; touch "$0"; sleep 600' "$1" &
		until [ -e "$1" ]; do sleep 0.1; done
		gorun -n 1 --gpu-busy=wait true`, t.TempDir()+"/held")
	s.awaitOutput(output, "waiting, as", 1)
	s.Shell(t, head, `scancel --signal=TERM "$1"`, id)
	s.awaitOutput(output, statusLine, 1).shows("Slurm sent the job SIGTERM", "status 143")
}
