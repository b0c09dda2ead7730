package wireup_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
)

// race times two commands on the head in alternation, and reports their medians.
func race(b *testing.B, s *site, units [2]string, commands [2][]string) {
	var times [2][]time.Duration
	for round := 0; b.Loop(); round++ {
		for turn := range 2 {
			side := (round + turn) % 2
			command := s.Command(testcluster.Head, commands[side][0], commands[side][1:]...)
			start := time.Now()
			if out, err := command.CombinedOutput(); err != nil {
				b.Fatalf("%s: %v\n%s", command, err, out)
			}
			times[side] = append(times[side], time.Since(start))
			s.WantIdle(b)
		}
	}
	var medians [2]float64
	for side, samples := range times {
		slices.Sort(samples)
		medians[side] = samples[len(samples)/2].Seconds() * 1000
		b.ReportMetric(medians[side], units[side])
	}
	b.ReportMetric(medians[0]/medians[1], "ratio")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkStart times examples/mpi from launch to exit, under gorun and under each MPI's own launcher.
// Run it on an idle machine. Hydra gives each rank a session of its own, so where the kernel shares CPU time by session
// (sched_autogroup_enabled), its ranks take a larger share from other work than gorun's do.
func BenchmarkStart(b *testing.B) {
	s := newSite(b)
	for _, m := range everyMPI {
		sum := m.compile(b, sumSource)
		own, hostFlag := []string{m.program(b, "mpiexec")}, "-hosts"
		if m == openMPI4 || m == openMPI5 {
			own, hostFlag = append(own, "--allow-run-as-root", "--oversubscribe"), "--host"
		}
		for _, job := range []struct{ name, ranks, hosts string }{{"2_ranks", "2", ""}, {"8_ranks", "8", ""}, {"4_ranks_on_3_hosts", "4", uneven}} {
			ours, theirs := []string{s.gorun}, own
			if job.hosts != "" {
				if m.oneHost {
					continue
				}
				ours, theirs = append(ours, "--host", job.hosts), slices.Concat(own, []string{hostFlag, job.hosts})
			}
			program := []string{"-n", job.ranks, sum}
			b.Run(m.name+"/"+job.name, func(b *testing.B) {
				race(b, s, [2]string{"gorun-ms", "own-ms"}, [2][]string{slices.Concat(ours, program), slices.Concat(theirs, program)})
			})
		}
	}
}

// BenchmarkWithoutMPI shows what offering MPI costs a job that has no use for it.
func BenchmarkWithoutMPI(b *testing.B) {
	s := newSite(b)
	for _, ranks := range []int{1, 8, 512} {
		job := func(mode string) []string { return []string{s.gorun, "--mpi", mode, "-n", fmt.Sprint(ranks), "true"} }
		b.Run(fmt.Sprintf("%d_ranks", ranks), func(b *testing.B) {
			race(b, s, [2]string{"auto-ms", "none-ms"}, [2][]string{job("auto"), job("none")})
		})
	}
}
