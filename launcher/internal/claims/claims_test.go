package claims

import (
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

// newJobs returns holders that see only each other.
func newJobs(t *testing.T, n int, onOtherClaim func()) []*Holder {
	scope, jobs := rand.Text(), make([]*Holder, n)
	for i := range jobs {
		jobs[i] = NewHolder(scope, fmt.Sprint(i), "", onOtherClaim, onOtherClaim)
		t.Cleanup(jobs[i].Release)
		t.Cleanup(func() { jobs[i].Leave() })
	}
	return jobs
}

func othersOf(t *testing.T, h *Holder) []Claim {
	t.Helper()
	others, err := h.Refresh()
	if err != nil {
		t.Error(err)
	}
	return others.Claims
}

func take(t *testing.T, h *Holder, want Request) bool {
	t.Helper()
	taken, err := h.Take(want)
	if err != nil {
		t.Error(err)
	}
	return taken
}

func TestOthersSeeAClaimUntilItEnds(t *testing.T) {
	var odd []int
	for cpu := 1; cpu < 512; cpu += 2 {
		odd = append(odd, cpu)
	}
	slice := GPUName(topology.GPU{UUID: "MIG-GPU-" + strings.Repeat("a", 60) + "/13/0"})
	want := Request{GPUs: []string{"0000:07:00.0", slice}, CPUs: topology.NewCPUSet(odd...), Borrows: true}
	jobs := newJobs(t, 2, func() {})
	if !take(t, jobs[0], want) {
		t.Fatal("a claim on an idle host failed")
	}
	got := othersOf(t, jobs[1])
	if len(got) != 1 || got[0].UID != os.Getuid() || got[0].PID != os.Getpid() || !got[0].CPUs.Equal(want.CPUs) ||
		!slices.Equal(slices.Sorted(slices.Values(got[0].GPUs)), want.GPUs) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if own, apart := othersOf(t, jobs[0]), othersOf(t, newJobs(t, 1, nil)[0]); len(own)+len(apart) > 0 {
		t.Errorf("the job itself sees %v, and another scope %v", own, apart)
	}
	take(t, jobs[0], Request{GPUs: []string{"other"}})
	if got := othersOf(t, jobs[1]); len(got) != 1 || !slices.Equal(got[0].GPUs, []string{"other"}) || !got[0].CPUs.IsEmpty() {
		t.Errorf("a claim that was replaced is seen as %+v", got)
	}
	jobs[0].Release()
	if got := othersOf(t, jobs[1]); len(got) > 0 {
		t.Errorf("a claim that was released is seen as %+v", got)
	}
}

func TestOnlyWhatWasSeenMayBeShared(t *testing.T) {
	for _, want := range []Request{{GPUs: []string{"a"}}, {CPUs: topology.NewCPUSet(3)}} {
		jobs := newJobs(t, 4, nil)
		take(t, jobs[0], want)
		more := want
		more.GPUs = append([]string{"free"}, want.GPUs...)
		if take(t, jobs[1], more) || len(othersOf(t, jobs[2])) != 1 {
			t.Errorf("%+v was taken twice, or a part was kept", want)
		}
		if !take(t, jobs[2], want) {
			t.Errorf("%+v cannot be shared knowingly", want)
		}
		want.Force = true
		if !take(t, jobs[3], want) {
			t.Errorf("%+v was refused", want)
		}
	}
}

func TestJobsThatRaceKeepApart(t *testing.T) {
	gpus := []string{"a", "b", "c", "d", "e", "f"}
	race := func() {
		jobs, got := newJobs(t, len(gpus), nil), make([]string, len(gpus))
		var racing sync.WaitGroup
		for i, job := range jobs {
			racing.Go(func() {
				for taken := false; !taken && !t.Failed(); {
					others := othersOf(t, job)
					got[i] = gpus[max(slices.IndexFunc(gpus, func(gpu string) bool {
						return !slices.ContainsFunc(others, func(c Claim) bool { return slices.Contains(c.GPUs, gpu) })
					}), 0)]
					taken = take(t, job, Request{GPUs: got[i : i+1]})
				}
			})
		}
		racing.Wait()
		if slices.Sort(got); !slices.Equal(got, gpus) {
			t.Fatalf("the jobs got %v", got)
		}
		for _, job := range jobs {
			job.Release()
		}
	}
	for range 50 {
		race()
	}
}

func TestAJobStoppedInItsTurnLocksNobodyOut(t *testing.T) {
	jobs := newJobs(t, 2, nil)
	defer jobs[0].lockHost()()
	if !take(t, jobs[1], Request{GPUs: []string{"a"}}) {
		t.Error("the claim failed")
	}
}

func TestABorrowerHearsOfANewClaim(t *testing.T) {
	onOtherClaim := make(chan bool, 1)
	jobs := newJobs(t, 2, func() { onOtherClaim <- true })
	take(t, jobs[0], Request{CPUs: topology.NewCPUSet(0), Borrows: true})
	take(t, jobs[1], Request{CPUs: topology.NewCPUSet(1)})
	<-onOtherClaim
	if others, err := jobs[0].Others(); err != nil || CPUsOf(others.Claims).String() != "1" {
		t.Errorf("the borrower sees %v, %v", others, err)
	}
	take(t, jobs[1], Request{GPUs: []string{"a"}, Borrows: true})
	select {
	case <-onOtherClaim:
	default:
		t.Error("a job that borrows was not told of the one before it")
	}
}
