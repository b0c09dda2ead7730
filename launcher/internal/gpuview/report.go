package gpuview

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/health"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// A report is the state of all hosts at one moment. Its JSON is that of `gorun gpus --format json`.
type report struct {
	Hosts   []host   `json:"hosts"`
	Waiting []waiter `json:"waiting"` // the first in line is first
}

type host struct {
	Name      string `json:"host"`
	Reachable bool   `json:"reachable"`
	Problem   string `json:"problem,omitempty"` // with the connection, or else with the GPU driver
	GPUs      []gpu  `json:"gpus"`

	waiting []waiter
}

type state string

const (
	idle    state = "idle"
	claimed state = "claimed" // by a gorun job
	busy    state = "busy"    // with work that no gorun job has claimed it for
	faulty  state = "faulty"
)

type gpu struct {
	Index    int              `json:"index"`
	Model    string           `json:"model"`
	UUID     string           `json:"uuid,omitempty"`
	State    state            `json:"state"`
	Fault    string           `json:"fault,omitempty"`
	Findings []health.Finding `json:"findings,omitempty"`
	Memory   int64            `json:"memory"`
	Free     int64            `json:"memory_free"`
	Load     *int             `json:"load,omitempty"` // in percent; nil if the GPU does not say
	Holders  []holder         `json:"holders"`
	KeptFor  *job             `json:"kept_for,omitempty"` // the waiting job that has reserved it
}

// A job is a gorun job or, as a holder, any other process.
type job struct {
	User  string    `json:"user"`
	Name  string    `json:"name"`
	Since time.Time `json:"since,omitzero"`
}

type holder struct {
	job
	PID   int  `json:"pid"`
	Gorun bool `json:"gorun"` // it is a job's claim, and PID is that of the job's agent
}

type waiter struct {
	job
	GPUs  int      `json:"gpus"`
	Hosts []string `json:"hosts"`

	id     string
	ticket int64
}

func unreachable(name, problem string) host {
	return host{Name: name, Problem: strings.Join(strings.Fields(problem), " "), GPUs: []gpu{}}
}

// describe turns what an agent has said at the given time into a host of the report.
func describe(name string, machine *topology.Machine, findings []health.Finding, usage wire.Usage, now time.Time) host {
	h := host{Name: name, Reachable: true, Problem: cmp.Or(machine.DriverFault, machine.UseUnknown), GPUs: []gpu{}}
	uses := make([]topology.Use, len(machine.GPUs))
	if err := json.Unmarshal(usage.GPUs, &uses); err != nil || len(uses) != len(machine.GPUs) {
		return unreachable(name, "its agent's report of the GPUs is unreadable")
	}
	for i, found := range machine.GPUs {
		if found.Integrated { // it has no memory of its own, and no job is given it unasked
			continue
		}
		g := describeGPU(found, uses[i])
		g.Findings = slices.DeleteFunc(slices.Clone(findings), func(f health.Finding) bool { return f.GPU != i })
		g.addJobs(usage, now)
		if g.State == idle && uses[i].Busy {
			g.State = busy
		}
		g.addProcesses(uses[i].Processes)
		h.GPUs = append(h.GPUs, g)
	}
	for _, w := range usage.Waiters {
		h.waiting = append(h.waiting, waiter{job: jobOf(w.OtherJob, now), GPUs: w.Total, id: w.ID, ticket: w.Ticket})
	}
	return h
}

func describeGPU(found topology.GPU, use topology.Use) gpu {
	g := gpu{Index: found.Index, Model: found.Name, UUID: found.UUID, State: idle, Memory: found.Memory, Holders: []holder{}}
	if found.Fault != "" {
		g.State, g.Fault = faulty, found.Fault
		return g
	}
	g.Free = max(found.Memory-use.MemoryUsed, 0)
	if use.Percent >= 0 {
		g.Load = &use.Percent
	}
	return g
}

// addJobs records the gorun jobs that have claimed or reserved the GPU.
func (g *gpu) addJobs(usage wire.Usage, now time.Time) {
	for _, claim := range usage.Claims {
		if slices.Contains(claim.GPUs, g.Index) {
			g.Holders = append(g.Holders, holder{job: jobOf(claim.OtherJob, now), PID: claim.PID, Gorun: true})
		}
	}
	if g.State == idle && len(g.Holders) > 0 {
		g.State = claimed
	}
	for _, w := range usage.Waiters {
		if g.KeptFor == nil && slices.Contains(w.Reserved, g.Index) {
			g.KeptFor = new(jobOf(w.OtherJob, now))
		}
	}
}

// addProcesses adds the processes that work on the GPU to its holders. It takes those of a user who has a claim for that job's ranks.
func (g *gpu) addProcesses(processes []topology.Process) {
	for _, p := range processes {
		isRank := slices.ContainsFunc(g.Holders, func(h holder) bool { return h.Gorun && (h.User == p.User || p.User == "") })
		if !p.Display && !isRank {
			g.Holders = append(g.Holders, holder{job: job{User: p.User, Name: p.Name}, PID: p.PID})
		}
	}
}

func jobOf(other wire.OtherJob, now time.Time) job {
	j := job{User: other.User, Name: other.Name}
	if other.Age > 0 {
		j.Since = now.Add(-other.Age).Truncate(time.Second)
	}
	return j
}

// newReport merges the hosts' lines of waiting jobs into one.
func newReport(hosts []host) report {
	r := report{Hosts: hosts, Waiting: []waiter{}}
	positions := map[string]int{}
	for _, h := range hosts {
		for _, w := range h.waiting {
			position, known := positions[w.id]
			if !known {
				position = len(r.Waiting)
				positions[w.id], r.Waiting = position, append(r.Waiting, w)
			}
			r.Waiting[position].Hosts = append(r.Waiting[position].Hosts, h.Name)
		}
	}
	slices.SortStableFunc(r.Waiting, func(a, b waiter) int { return cmp.Compare(a.ticket, b.ticket) })
	return r
}
