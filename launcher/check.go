package launcher

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// Check tests all of the job's hosts at once: login, agent, GPUs, drivers, programs (if the job has
// any) and the network between them. It writes a table and remedies to job.Stdout, and returns an
// [*Error] if anything is wrong.
func Check(ctx context.Context, job Job) error { return check(ctx, job, (*checkup).table) }

// CheckJSON is like Check, and writes one object in place of the table. Later releases may add fields.
func CheckJSON(ctx context.Context, job Job) error { return check(ctx, job, (*checkup).json) }

// CheckOptions adds to what Check does.
type CheckOptions struct{ Bandwidth, JSON bool }

// CheckWith is Check with options.
func CheckWith(ctx context.Context, job Job, options CheckOptions) error {
	job.MeasureBandwidth = options.Bandwidth
	if options.JSON {
		return CheckJSON(ctx, job)
	}
	return Check(ctx, job)
}

func check(ctx context.Context, job Job, view func(*checkup) []byte) error {
	if job.Offline {
		return errors.New("a check contacts every host, so it cannot be made offline; use `gorun map --offline` to see the plan")
	}
	return inSession(ctx, job, func(s *session) error {
		hosts, err := s.job.Placement.AllHosts()
		if err != nil {
			return err
		}
		s.setup.WantAddresses = true
		if len(s.setup.Programs) > 0 { // whether they can run depends on the files that are sent
			if err := addStagedFiles(s.ctx, &s.setup, s.job.Stage); err != nil {
				if s.ctx.Err() != nil {
					return s.interruption()
				}
				return err
			}
			defer s.tellOfResults()
		}
		reached, err := s.greet(hosts, 0)
		if err != nil {
			return err
		}
		c := &checkup{session: s, hosts: reached, rows: map[*pool.Host]*checkRow{}}
		return c.run(view)
	})
}

type checkup struct {
	session  *session
	hosts    []*pool.Host
	ready    []*pool.Host
	probe    *networkProbe
	rows     map[*pool.Host]*checkRow
	problems findings
	inUse    findings
	links    []*hostLink // by host, if they were measured
}

// A checkRow holds a host's cells. An empty one was not tested.
type checkRow struct {
	login, agent, slots, gpus, driver, program, network string
	problems                                            []string
}

func (c *checkup) flag(h *pool.Host, cell *string, problem string) {
	if *cell == "" || *cell == "ok" {
		*cell = "FAILED"
	} else if *cell != "FAILED" && !strings.HasSuffix(*cell, "(!)") {
		*cell += " (!)"
	}
	c.rows[h].problems = append(c.rows[h].problems, problem)
	c.problems.add(h, problem)
}

func (c *checkup) run(view func(*checkup) []byte) error {
	status := wire.StatusFailed
	for _, h := range c.hosts {
		row := &checkRow{}
		c.rows[h] = row
		switch {
		case h.Problem().Status == 0:
			row.login, row.agent = "ok", "ok"
			c.ready = append(c.ready, h)
		case h.LoggedIn():
			row.login = "ok"
			c.flag(h, &row.agent, h.Problem().Text)
		default:
			c.flag(h, &row.login, h.Problem().Text)
		}
		if h.Problem().Status == wire.StatusHost {
			status = wire.StatusHost
		}
	}
	c.checkGPUs()
	c.checkDrivers()
	if err := c.checkPrograms(); err != nil {
		return err
	}
	if err := c.checkNetwork(); err != nil {
		return err
	}
	if c.session.job.MeasureBandwidth {
		if err := c.checkBandwidth(); err != nil {
			return err
		}
	}
	c.session.out.PrintResult(view(c))
	failed := 0
	for _, row := range c.rows {
		if row.problems != nil {
			failed++
		}
	}
	if failed > 0 {
		return failf(status, "problems on %d of %s", failed, event.Count(len(c.hosts), "host"))
	}
	return nil
}

// checkGPUs plans each host as a job of its own that fills it.
func (c *checkup) checkGPUs() {
	policy, exclude := c.session.job.Placement.Policy, c.session.job.Placement.Exclude
	if policy.GPUBusy != mapping.GPUBusyRefuse && policy.GPUBusy != mapping.GPUBusyWait {
		policy.GPUBusy = mapping.GPUBusyIgnore // the job itself may not need the cards that are in use
	}
	anyGPU := slices.ContainsFunc(c.ready, func(h *pool.Host) bool { return len(h.Description().Machine.GPUs) > 0 })
	for _, h := range c.ready {
		row := c.rows[h]
		row.gpus = strconv.Itoa(len(h.Description().Machine.UsableGPUs()))
		if h.Slots != 0 {
			row.slots = strconv.Itoa(max(h.Slots, 0))
		}
		if h.Slots == hostfile.None {
			continue
		}
		c.listUsers(h)
		request := mapping.Request{Hosts: []hostfile.Host{h.Host}, Policy: policy, Exclude: exclude, GPUEnv: c.session.job.Placement.GPUEnv}
		plan, err := mapping.Place(request, []mapping.Node{c.session.node(h)})
		if errors.Is(err, mapping.ErrGPUsBusy) { // their users are listed
			err = mapping.ErrGPUsBusy
		}
		if err != nil {
			c.flag(h, &row.gpus, err.Error())
			continue
		}
		row.slots = strconv.Itoa(plan.Hosts[0].Slots)
		if policy.NoGPU || h.GPUs == hostfile.None {
			continue
		}
		for _, gpu := range h.Description().Machine.GPUs {
			excludes := func(e mapping.Exclusion) bool { return e.Host == h.Name && slices.Contains(e.GPUs, gpu.Index) }
			if gpu.Fault != "" && gpu.ComputeMode != topology.ComputeProhibited && !slices.ContainsFunc(exclude, excludes) {
				c.flag(h, &row.gpus, fmt.Sprintf("GPU %d is unusable (%s); have the host repaired", gpu.Index, gpu.Fault))
			}
		}
		if h.Description().Machine.DriverFault != "" {
			c.flag(h, &row.driver, h.Description().Machine.DriverFault)
		} else if anyGPU && !plan.HasGPUs() {
			c.flag(h, &row.gpus, "it has no usable GPU, unlike other hosts; if that is right, add gpus=0 to its line")
		}
	}
}

// listUsers notes what others hold on a host, which is no fault of it.
func (c *checkup) listUsers(h *pool.Host) {
	gpus := map[int]bool{}
	for _, held := range c.session.node(h).InUse() {
		c.inUse.add(h, held.String())
		for _, index := range held.GPUs {
			gpus[index] = true
		}
	}
	if len(gpus) > 0 {
		c.rows[h].gpus += fmt.Sprintf(" (%d in use)", len(gpus))
	}
}

func (c *checkup) checkDrivers() {
	users := map[string]int{}
	for _, h := range c.ready {
		if version := h.Description().Machine.DriverVersion; version != "" {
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
		row, version := c.rows[h], h.Description().Machine.DriverVersion
		if row.driver = cmp.Or(row.driver, version); version != "" && version != usual {
			c.flag(h, &row.driver, fmt.Sprintf("GPU driver %s differs from the %s of %s; install one version everywhere", version, usual, event.Count(users[usual], "other host")))
		}
	}
}

func (c *checkup) checkPrograms() error {
	if len(c.session.setup.Programs) == 0 {
		return nil
	}
	checker := c.session.programs
	problems, err := checker.problems(checker.anyUse(c.ready))
	if err != nil {
		return err
	}
	for _, h := range c.ready {
		c.rows[h].program = "ok"
		if problems[h].Status != 0 {
			c.flag(h, &c.rows[h].program, problems[h].Text)
		}
	}
	return nil
}

func (c *checkup) checkNetwork() error {
	c.probe = openProbe(c.session.ctx, c.ready)
	results := c.probe.run(c.session.ctx, math.MaxInt)
	if c.session.ctx.Err() != nil {
		return c.session.interruption()
	}
	unreached, causes := map[*pool.Host][]*pool.Host{}, map[*pool.Host]string{}
	for _, r := range results {
		if r.problem != "" {
			unreached[r.from], causes[r.from] = append(unreached[r.from], r.to), cmp.Or(causes[r.from], r.problem)
		}
	}
	for _, h := range c.ready {
		row := c.rows[h]
		switch {
		case c.probe.problems[h] != "":
			c.flag(h, &row.network, c.probe.problems[h])
		case unreached[h] != nil:
			c.flag(h, &row.network, fmt.Sprintf("cannot reach %s (%s); open TCP between the hosts, or choose another network with --iface", hostNames(unreached[h]), causes[h]))
		default:
			row.network = "ok"
		}
	}
	return nil
}

// table returns a row for each host, and then the problems.
func (c *checkup) table() []byte {
	var text bytes.Buffer
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "HOST\tLOGIN\tAGENT\tSLOTS\tGPUS\tDRIVER\tPROGRAM\tNETWORK")
	for _, h := range c.hosts {
		row := c.rows[h]
		fmt.Fprint(table, h)
		for _, cell := range []string{row.login, row.agent, row.slots, row.gpus, row.driver, row.program, row.network} {
			fmt.Fprint(table, "\t", cmp.Or(cell, "-"))
		}
		fmt.Fprintln(table)
	}
	_ = table.Flush()
	c.writeLinks(&text)
	if lines := c.inUse.lines(); lines != nil {
		text.WriteString("\nin use by others:\n  " + strings.Join(lines, "\n  ") + "\n")
	}
	for i, line := range c.problems.lines() {
		if i == 0 {
			text.WriteString("\n")
		}
		text.WriteString(line + "\n")
	}
	return text.Bytes()
}
