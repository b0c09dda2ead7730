// Package check tests hosts before a job: logins, agents, GPUs, drivers, programs and the network between them.
// [Run] returns a typed [Report], of which the table and the JSON are views.
package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/health"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/hostset"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// A checker tests hosts, and fills in a Report.
type checker struct {
	ctx     context.Context
	request mapping.Request
	placer  *prepare.Placer
	report  *Report
	results map[*pool.Host]*hostResult
	ready   []*pool.Host
	probe   *hostset.Probe
	links   []*hostLink // by host, if they were measured
}

// Run tests all of a request's hosts at once, and with bandwidth also times their links.
// A problem on a host goes in the report. An error means that the check could not be finished.
func Run(ctx context.Context, request mapping.Request, placer *prepare.Placer, bandwidth bool) (*Report, error) {
	contacts, err := request.AllHosts()
	if err != nil {
		return nil, err
	}
	placer.Hosts.Setup.WantAddresses, placer.Hosts.Setup.SurveyHealth = true, true
	hasPrograms := len(placer.Hosts.Setup.Programs) > 0
	if hasPrograms { // whether they can run depends on the files that are sent
		if err := placer.ListStagedFiles(); err != nil {
			return nil, err
		}
	}
	hosts, err := placer.Hosts.TryConnect(ctx, contacts, nil)
	if err != nil {
		return nil, err
	}
	report := &Report{OK: true, status: wire.StatusFailed, measured: bandwidth}
	c := &checker{ctx: ctx, request: request, placer: placer, report: report, results: map[*pool.Host]*hostResult{}}
	c.checkLogins(hosts)
	c.checkGPUs()
	c.listFindings()
	c.checkDrivers()
	if err := c.checkHealth(); err != nil {
		return nil, err
	}
	if hasPrograms {
		if err := c.checkPrograms(); err != nil {
			return nil, err
		}
	}
	if err := c.checkNetwork(); err != nil {
		return nil, err
	}
	if bandwidth {
		err = c.checkBandwidth()
	}
	return report, err
}

// fail records a problem of a host, and sets the outcome of the test that found it.
func (c *checker) fail(h *pool.Host, test *outcome, problem string) {
	result := c.results[h]
	*test, result.OK, c.report.OK = failed, false, false
	result.Problems = append(result.Problems, problem)
	c.report.problems.Add(problem, h)
}

func (c *checker) checkLogins(hosts []*pool.Host) {
	for _, h := range hosts {
		result := &hostResult{Host: h.String(), OK: true, Problems: []string{}}
		c.results[h], c.report.Hosts = result, append(c.report.Hosts, result)
		switch {
		case h.Problem().Status == 0:
			result.Login, result.Agent = passed, passed
			c.ready = append(c.ready, h)
		case h.LoggedIn():
			result.Login = passed
			c.fail(h, &result.Agent, h.Problem().Text)
		default:
			c.fail(h, &result.Login, h.Problem().Text)
		}
		if h.Problem().Status == wire.StatusHost {
			c.report.status = wire.StatusHost
		}
	}
}

func (c *checker) checkGPUs() {
	anyGPU := slices.ContainsFunc(c.ready, func(h *pool.Host) bool { return len(h.Description().Machine.GPUs) > 0 })
	exclusions := map[string][]mapping.Exclusion{} // by the host's name
	for _, e := range c.request.MatchedExclusions() {
		exclusions[e.Host] = append(exclusions[e.Host], e)
	}
	for _, h := range c.ready {
		result := c.results[h]
		result.GPUs = new(len(h.Description().Machine.UsableGPUs()))
		if h.Slots != 0 {
			result.Slots = new(max(h.Slots, 0))
		}
		c.listUsers(h)
		if h.Slots != hostfile.None {
			c.planAlone(h, exclusions[h.Name], anyGPU)
		}
	}
}

// planAlone plans a job that fills one host, and records what stands in its way. anyGPU says that some host has a GPU.
func (c *checker) planAlone(h *pool.Host, exclude []mapping.Exclusion, anyGPU bool) {
	result, machine := c.results[h], h.Description().Machine
	policy := c.request.Policy
	if policy.GPUBusy != mapping.GPUBusyRefuse && policy.GPUBusy != mapping.GPUBusyWait {
		policy.GPUBusy = mapping.GPUBusyIgnore // the job itself may not need the cards that are in use
	}
	request := mapping.Request{Hosts: []hostfile.Host{h.Host}, Policy: policy, Exclude: exclude, GPUEnv: c.request.GPUEnv}
	plan, err := mapping.Place(request, []mapping.Node{c.placer.Node(h)})
	if errors.Is(err, mapping.ErrGPUsBusy) { // their users are listed apart
		err = mapping.ErrGPUsBusy
	}
	if err != nil {
		c.fail(h, &result.gpuTest, err.Error())
		return
	}
	result.Slots = new(plan.Hosts[0].Slots)
	if policy.NoGPU || h.GPUs == hostfile.None {
		return
	}
	if problem := c.placer.UnseenUse(h, plan.Hosts[0].Claim().GPUs); problem.Status != 0 {
		c.fail(h, &result.driverTest, problem.Text)
	}
	for _, gpu := range machine.GPUs {
		excludes := func(e mapping.Exclusion) bool { return slices.Contains(e.GPUs, gpu.Index) }
		if gpu.Fault != "" && gpu.ComputeMode != topology.ComputeProhibited && !slices.ContainsFunc(exclude, excludes) {
			c.fail(h, &result.gpuTest, fmt.Sprintf("GPU %d is unusable (%s); have the host repaired", gpu.Index, gpu.Fault))
		}
	}
	if machine.DriverFault != "" {
		c.fail(h, &result.driverTest, machine.DriverFault)
	} else if anyGPU && !plan.HasGPUs() {
		c.fail(h, &result.gpuTest, "it has no usable GPU, unlike other hosts; if that is right, add gpus=0 to its line")
	}
}

// listFindings records what is wrong with the hosts' cards and ports. A finding that has given a card its Fault is a problem already.
func (c *checker) listFindings() {
	var machines []*topology.Machine
	for _, h := range c.ready {
		machines = append(machines, h.Description().Machine)
	}
	for i, ports := range downPorts(machines) {
		h := c.ready[i]
		c.results[h].Findings = slices.Concat(h.Description().Findings, ports)
		for _, f := range c.results[h].Findings {
			if !f.Unusable() || machines[i].GPUs[f.GPU].Fault == "" {
				c.report.warnings.Add(strings.TrimSpace(f.Advise("")), h)
			}
		}
	}
}

// listUsers records what others hold on a host, which is no fault of the host. The table leaves out hosts that take no ranks.
func (c *checker) listUsers(h *pool.Host) {
	result, gpus := c.results[h], map[int]bool{}
	for _, held := range c.placer.Node(h).InUse() {
		result.InUse = append(result.InUse, held.String())
		if h.Slots == hostfile.None {
			continue
		}
		c.report.inUse.Add(held.String(), h)
		for _, index := range held.GPUs {
			gpus[index] = true
		}
	}
	result.gpusInUse = len(gpus)
}

// checkDrivers finds the hosts whose driver is not the most common version.
func (c *checker) checkDrivers() {
	users := map[string]int{}
	for _, h := range c.ready {
		if version := h.Description().Machine.DriverVersion; version != "" {
			c.results[h].Driver = version
			users[version]++
		}
	}
	if len(users) == 0 {
		return
	}
	usual := slices.MaxFunc(slices.Collect(maps.Keys(users)), func(a, b string) int {
		return cmp.Or(cmp.Compare(users[a], users[b]), cmp.Compare(a, b))
	})
	for _, h := range c.ready {
		if result := c.results[h]; result.Driver != "" && result.Driver != usual {
			c.fail(h, &result.versionTest, fmt.Sprintf("GPU driver %s differs from the %s of %s; install one version everywhere",
				result.Driver, usual, text.Plural(users[usual], "other host")))
		}
	}
}

// checkHealth runs --health-check, if that was given.
func (c *checker) checkHealth() error {
	problems, err := c.placer.RunHealthCheck(c.ready, nil)
	for i, problem := range problems {
		result := c.results[c.ready[i]]
		result.HealthCheck = passed
		if problem != "" {
			c.fail(c.ready[i], &result.HealthCheck, problem)
		}
	}
	return err
}

func (c *checker) checkPrograms() error {
	problems, err := c.placer.Programs.Problems(nil, c.ready)
	if err != nil {
		return err
	}
	for _, h := range c.ready {
		c.results[h].Program = passed
		if problems[h].Status != 0 {
			c.fail(h, &c.results[h].Program, problems[h].Text)
		}
	}
	return nil
}

func (c *checker) checkNetwork() error {
	c.probe = hostset.OpenProbe(c.ctx, c.ready)
	tries := c.probe.Run(c.ctx, math.MaxInt)
	if c.ctx.Err() != nil {
		return event.Interruption(c.ctx)
	}
	unreached, causes := map[*pool.Host][]string{}, map[*pool.Host]string{}
	for _, try := range tries {
		if try.Problem != "" {
			unreached[try.From] = append(unreached[try.From], try.To.String())
			causes[try.From] = cmp.Or(causes[try.From], try.Problem)
		}
	}
	for _, h := range c.ready {
		network := &c.results[h].Network
		switch {
		case c.probe.Problems[h] != "":
			c.fail(h, network, c.probe.Problems[h])
		case unreached[h] != nil:
			c.fail(h, network, fmt.Sprintf("cannot reach %s (%s); open TCP between the hosts, or choose another network with --iface",
				text.List(unreached[h]), causes[h]))
		default:
			*network = passed
		}
	}
	return nil
}

// downPorts returns, for each machine, the RDMA adapters that have no link although those of that name have one on at
// least half of the machines. One that is down on most is uncabled on purpose.
func downPorts(machines []*topology.Machine) [][]health.Finding {
	up, down := map[string]int{}, map[string]int{}
	for _, m := range machines {
		for _, nic := range m.NICs {
			if nic.Down {
				down[nic.Name()]++
			} else {
				up[nic.Name()]++
			}
		}
	}
	findings := make([][]health.Finding, len(machines))
	for i, m := range machines {
		for _, nic := range m.NICs {
			if nic.RDMA && nic.Down && up[nic.Name()] >= down[nic.Name()] {
				f := health.New(health.PortIsDown, "")
				f.Port = nic.Name()
				findings[i] = append(findings[i], f)
			}
		}
	}
	return findings
}
