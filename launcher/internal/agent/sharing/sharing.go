// Package sharing is a job's side of dividing a host with others. It reports what they use, holds the job's claim,
// binds ranks to CPUs, and moves them off borrowed CPUs when another job claims those.
package sharing

import (
	"encoding/json"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"sync"

	"github.com/gorun-hpc/gorun/launcher/internal/claims"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping/topology"
	"github.com/gorun-hpc/gorun/mapping/topology/nvml"
)

// A Share is one job's part of the host. The zero value needs SetMachine before any other use, except Release.
type Share struct {
	// ReportIdle makes Usage describe the GPUs even if none is busy. It must be set before SetMachine.
	ReportIdle bool

	holder *claims.Holder // nil if the job ignores claims; set before Ready is sent

	mu       sync.RWMutex // read-locked while a rank is forked, so that none is missed when CPUs are given up
	machine  *topology.Machine
	borrowed topology.CPUSet
	givenUp  topology.CPUSet
}

// SetMachine takes a new description of the host, and returns what others are using there. job is wire.Setup.Claimant.
func (s *Share) SetMachine(job string, machine *topology.Machine) wire.Usage {
	if job != "" && s.holder == nil {
		s.holder = claims.NewHolder(os.Getenv(claims.ScopeVariable), job, s.giveUpCPUs)
	}
	s.mu.Lock()
	s.machine = machine
	s.mu.Unlock()
	return s.Usage()
}

// Release ends the job's claim.
func (s *Share) Release() {
	if s.holder != nil {
		s.holder.Release()
	}
}

// Usage returns what other jobs and programs are using. The next Claim is checked against it.
func (s *Share) Usage() (usage wire.Usage) {
	s.mu.RLock()
	machine := s.machine
	s.mu.RUnlock()
	uses := nvml.Uses(machine)
	if s.ReportIdle || slices.ContainsFunc(uses, func(u topology.Use) bool { return u.Busy || u.MPS }) {
		usage.GPUs, _ = json.Marshal(uses) // plain fields always encode
	}
	if s.holder == nil {
		return usage
	}
	others, _ := s.holder.Refresh() // a claim will meet the same error, and report it
	for _, other := range others {
		held := wire.OtherClaim{PID: other.PID, CPUs: other.CPUs.Intersect(machine.CPUs).IDs()}
		for i, gpu := range machine.GPUs {
			if slices.Contains(other.GPUs, claims.GPUName(gpu)) {
				held.GPUs = append(held.GPUs, i)
			}
		}
		if len(held.GPUs)+len(held.CPUs) > 0 {
			held.Holder = fmt.Sprintf("%s's gorun (pid %d)", userName(other.UID), other.PID)
			usage.Claims = append(usage.Claims, held)
		}
	}
	return usage
}

func userName(uid int) string {
	if account, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		return account.Username
	}
	return "user " + strconv.Itoa(uid)
}

// Claim replaces the job's claim.
func (s *Share) Claim(want wire.Claim) wire.ClaimResult {
	request := claims.Request{CPUs: topology.NewCPUSet(want.CPUs...), Borrows: len(want.Borrowed) > 0, Force: want.Force}
	s.mu.Lock()
	for _, position := range want.GPUs {
		request.GPUs = append(request.GPUs, claims.GPUName(s.machine.GPUs[position]))
	}
	s.borrowed, s.givenUp = topology.NewCPUSet(want.Borrowed...), topology.CPUSet{}
	s.mu.Unlock()
	taken, err := s.holder.Take(request)
	if err != nil {
		return wire.ClaimResult{Problem: err.Error()}
	}
	return wire.ClaimResult{LostRace: !taken}
}

// Bind binds the calling thread, and so the rank that it forks, until undo is called. It leaves out the borrowed CPUs
// that the job has given up.
func (s *Share) Bind(cpus, nodes []int) (undo func(), err error) {
	s.mu.RLock()
	unbind, err := bindThread(topology.NewCPUSet(cpus...).Minus(s.givenUp).IDs(), nodes)
	if err != nil {
		s.mu.RUnlock()
		return nil, err
	}
	return func() {
		unbind()
		s.mu.RUnlock()
	}, nil
}

// giveUpCPUs moves the job's threads off the borrowed CPUs that other jobs have claimed.
func (s *Share) giveUpCPUs() {
	others, _ := s.holder.Others()
	s.mu.Lock()
	defer s.mu.Unlock()
	wanted := claims.CPUsOf(others).Intersect(s.borrowed)
	if wanted.SubsetOf(s.givenUp) {
		return
	}
	s.givenUp = s.givenUp.Union(wanted)
	// The second pass finds threads that were born during the first.
	for range 2 {
		for _, process := range proctree.Scan().Below(os.Getpid()) {
			threads, _ := os.ReadDir("/proc/" + strconv.Itoa(process.PID) + "/task")
			for _, thread := range threads {
				if id, err := strconv.Atoi(thread.Name()); err == nil {
					keepThreadOff(id, s.givenUp.IDs())
				}
			}
		}
	}
}
