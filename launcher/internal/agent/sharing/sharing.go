// Package sharing is a job's side of dividing a host with others. It reports what they use, holds the job's claim or its
// place in the queue, binds ranks to CPUs, and moves them off borrowed CPUs when another job claims those.
package sharing

import (
	"encoding/json"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/claims"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping/topology"
	"github.com/gorun-hpc/gorun/mapping/topology/nvml"
)

// A Share is one job's part of the host. The zero value needs SetMachine before Usage, Claim, Wait or Bind.
type Share struct {
	// ReportIdle makes Usage describe the GPUs even if none is busy. It must be set before SetMachine.
	ReportIdle bool

	holder   atomic.Pointer[claims.Holder] // nil if the job ignores claims; set before Ready is sent
	place    placeState
	lastSeen atomic.Pointer[Snapshot]

	claiming sync.Mutex  // held while the claim is changed; taken before mu
	claim    *wire.Claim // the latest that the launcher has asked for, or nil

	mu       sync.RWMutex // read-locked while a rank is forked, so that none is missed when CPUs are given up
	machine  *topology.Machine
	held     []int // the positions of the GPUs that the job has claimed
	borrowed topology.CPUSet
	givenUp  topology.CPUSet
}

// A Snapshot is what others were doing on the host at one moment.
type Snapshot struct {
	Uses   []topology.Use // parallel to the machine's GPUs
	Claims []wire.OtherClaim
}

// SetMachine takes a new description of the host, and returns what others are using there.
func (s *Share) SetMachine(setup *wire.Setup, machine *topology.Machine) wire.Usage {
	s.mu.Lock()
	if len(s.held) > 0 { // positions shift when a card leaves the bus
		s.held = positionsOf(machine, namesAt(s.machine, s.held))
	}
	s.machine = machine
	s.mu.Unlock()
	if setup.Claimant != "" && s.holder.Load() == nil {
		s.holder.Store(claims.NewHolder(os.Getenv(claims.ScopeVariable), setup.Claimant, setup.Name, s.giveUpCPUs, s.place.markChanged))
	}
	return s.Usage()
}

// Release ends the job's claim, and tells the waiters that are next in line.
func (s *Share) Release() {
	s.claiming.Lock()
	defer s.claiming.Unlock()
	s.claim = nil
	if holder := s.holder.Load(); holder != nil {
		holder.Release()
		s.setHeld(nil)
	}
}

// setHeld records which GPUs the job has claimed. If it had others before, it tells the waiters that are next in line.
func (s *Share) setHeld(gpus []int) {
	s.mu.Lock()
	freed := slices.ContainsFunc(s.held, func(position int) bool { return !slices.Contains(gpus, position) })
	s.held = gpus
	s.mu.Unlock()
	if freed {
		s.notifyNextInLine()
	}
}

func (s *Share) gpus() (machine *topology.Machine, held []int) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.machine, s.held
}

// Usage returns what other jobs and programs are using. The next Claim is checked against it.
func (s *Share) Usage() (usage wire.Usage) {
	lostPlace := s.place.clearChanged() // first, so that no later change is missed
	machine, held := s.gpus()
	uses := nvml.Uses(machine)
	if holder := s.holder.Load(); holder != nil {
		others, _ := holder.Refresh() // a claim will meet the same error, and report it
		usage = Describe(others, machine, uses, held, time.Now())
	}
	if s.ReportIdle || slices.ContainsFunc(uses, func(u topology.Use) bool { return u.Busy || u.MPS }) {
		usage.GPUs, _ = json.Marshal(uses) // plain fields always encode
	}
	usage.LostPlace = lostPlace
	s.lastSeen.Store(&Snapshot{Uses: uses, Claims: usage.Claims})
	return usage
}

// LastSeen returns what the latest Usage has found. SetMachine makes the first.
func (s *Share) LastSeen() Snapshot { return *s.lastSeen.Load() }

// OtherClaims lists the other jobs' claims, without asking the driver. It returns none if they cannot be read.
func (s *Share) OtherClaims() []wire.OtherClaim {
	holder := s.holder.Load()
	if holder == nil {
		return nil
	}
	others, _ := holder.Others()
	machine, _ := s.gpus()
	return describeClaims(others.Claims, machine, time.Now())
}

// Claim replaces the job's claim.
func (s *Share) Claim(want wire.Claim) wire.ClaimResult {
	s.claiming.Lock()
	defer s.claiming.Unlock()
	s.claim = &want
	return s.take(want)
}

// Current identifies the job's present claim, for KeepBusyGPUs.
func (s *Share) Current() *wire.Claim {
	s.claiming.Lock()
	defer s.claiming.Unlock()
	return s.claim
}

// KeepBusyGPUs shrinks a claim to the GPUs on which the driver shows work, and returns how many those are. The CPUs go
// with the last GPU. It returns 0 and does nothing if the job has made another claim since, as a restart does.
func (s *Share) KeepBusyGPUs(claim *wire.Claim) (kept int) {
	machine, _ := s.gpus()
	if claim == nil || len(claim.GPUs) == 0 {
		return 0
	}
	uses := nvml.Uses(machine) // before the lock, since a driver may hang
	s.claiming.Lock()
	defer s.claiming.Unlock()
	current, held := s.gpus()
	if s.claim != claim || current != machine {
		return 0
	}
	smaller := wire.Claim{Force: true, Ticket: claim.Ticket}
	smaller.GPUs = slices.DeleteFunc(slices.Clone(held), func(position int) bool { return !uses[position].Busy })
	if len(smaller.GPUs) > 0 {
		smaller.CPUs = claim.CPUs
	}
	if len(smaller.GPUs) < len(held) {
		s.take(smaller)
	}
	return len(smaller.GPUs)
}

func (s *Share) take(want wire.Claim) wire.ClaimResult {
	request := claims.Request{CPUs: topology.NewCPUSet(want.CPUs...), Borrows: len(want.Borrowed) > 0, Force: want.Force}
	request.Ticket = want.Ticket
	s.mu.Lock()
	request.GPUs = namesAt(s.machine, want.GPUs)
	s.borrowed, s.givenUp = topology.NewCPUSet(want.Borrowed...), topology.CPUSet{}
	s.mu.Unlock()
	taken, err := s.holder.Load().Take(request)
	if taken {
		s.setHeld(want.GPUs)
	} else {
		s.setHeld(nil)
	}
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
	others, _ := s.holder.Load().Others()
	s.mu.Lock()
	defer s.mu.Unlock()
	wanted := claims.CPUsOf(others.Claims).Intersect(s.borrowed)
	if wanted.SubsetOf(s.givenUp) {
		return
	}
	s.givenUp = s.givenUp.Union(wanted)
	// The second pass finds threads that were born during the first.
	for range 2 {
		for _, process := range proctree.Descendants() {
			for _, thread := range proctree.Threads(process.PID) {
				keepThreadOff(thread, s.givenUp.IDs())
			}
		}
	}
}
