package launcher

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/netif"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
)

const (
	// Up to allPairs hosts each try every other. More try O(log n) each, as collectives do.
	allPairs      = 32
	probePatience = 5 * time.Second
)

// Check tests all of the job's hosts at once: login, agent, GPUs, drivers, programs (if the job has
// any) and the network between them. It writes a table and remedies to job.Stdout, and returns an
// [*Error] if anything is wrong.
func Check(ctx context.Context, job Job) error {
	if job.Offline {
		return errors.New("a check contacts every host, so it cannot be made offline; use `gorun map --offline` to see the plan")
	}
	job.Stage = nil
	return inSession(ctx, job, func(s *session) error {
		hosts, err := s.job.Placement.AllHosts()
		if err != nil {
			return err
		}
		s.setup.WantAddresses, s.setup.Listen = true, true
		if err := s.greet(hosts, 0); err != nil {
			return err
		}
		c := &checkup{session: s, rows: map[*host]*checkRow{}}
		return c.run()
	})
}

type checkup struct {
	*session
	ready    []*host
	rows     map[*host]*checkRow
	problems findings
}

// A checkRow holds a host's cells. An empty one was not tested.
type checkRow struct {
	login, agent, slots, gpus, driver, program, network string
	failed                                              bool
}

func (c *checkup) flag(h *host, cell *string, problem string) {
	if *cell == "" || *cell == "ok" {
		*cell = "FAILED"
	} else if *cell != "FAILED" && !strings.HasSuffix(*cell, "(!)") {
		*cell += " (!)"
	}
	c.rows[h].failed = true
	c.problems.add(h, problem)
}

func (c *checkup) run() error {
	status := wire.StatusFailed
	for _, h := range c.hosts {
		row := &checkRow{}
		c.rows[h] = row
		switch {
		case h.problem.Status == 0:
			row.login, row.agent = "ok", "ok"
			c.ready = append(c.ready, h)
		case h.loggedIn.Load():
			row.login = "ok"
			c.flag(h, &row.agent, h.problem.Text)
		default:
			c.flag(h, &row.login, h.problem.Text)
		}
		if h.problem.Status == wire.StatusHost {
			status = wire.StatusHost
		}
	}
	c.checkGPUs()
	c.checkDrivers()
	c.checkCommands()
	if err := c.checkNetwork(); err != nil {
		return err
	}
	failed := c.print()
	if failed > 0 {
		return failf(status, "problems on %d of %s", failed, count(len(c.hosts), "host"))
	}
	return nil
}

// checkGPUs plans each host as a job of its own that fills it.
func (c *checkup) checkGPUs() {
	policy := c.job.Placement.Policy
	anyGPU := slices.ContainsFunc(c.ready, func(h *host) bool { return len(h.machine.GPUs) > 0 })
	for _, h := range c.ready {
		row := c.rows[h]
		row.gpus = strconv.Itoa(len(h.machine.UsableGPUs()))
		if h.Slots != 0 {
			row.slots = strconv.Itoa(max(h.Slots, 0))
		}
		if h.Slots == hostfile.None {
			continue
		}
		plan, err := mapping.Place(mapping.Request{Hosts: []hostfile.Host{h.Host}, Policy: policy}, []mapping.Node{c.node(h)})
		if err != nil {
			c.flag(h, &row.gpus, err.Error())
			continue
		}
		row.slots = strconv.Itoa(plan.Hosts[0].Slots)
		if policy.NoGPU || h.GPUs == hostfile.None {
			continue
		}
		for _, gpu := range h.machine.GPUs {
			if gpu.Fault != "" {
				c.flag(h, &row.gpus, fmt.Sprintf("GPU %d is unusable (%s); have the host repaired", gpu.Index, gpu.Fault))
			}
		}
		if h.machine.DriverFault != "" {
			c.flag(h, &row.driver, h.machine.DriverFault)
		} else if anyGPU && !plan.HasGPUs() {
			c.flag(h, &row.gpus, "it has no usable GPU, unlike other hosts; if that is right, add gpus=0 to its line")
		}
	}
}

func (c *checkup) checkDrivers() {
	users := map[string]int{}
	for _, h := range c.ready {
		if version := h.machine.DriverVersion; version != "" {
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
		row, version := c.rows[h], h.machine.DriverVersion
		if row.driver = cmp.Or(row.driver, version); version != "" && version != usual {
			c.flag(h, &row.driver, fmt.Sprintf("GPU driver %s differs from the %s of %s; install one version everywhere", version, usual, count(users[usual], "other host")))
		}
	}
}

func (c *checkup) checkCommands() {
	for _, h := range c.ready {
		row := c.rows[h]
		for _, problem := range h.ready.Programs {
			if row.program = cmp.Or(row.program, "ok"); problem.Status != 0 {
				c.flag(h, &row.program, problem.Text)
			}
		}
	}
}

// peersOf returns the hosts that the ith ready one tries to reach.
func (c *checkup) peersOf(i int) []*host {
	var peers []*host
	for step := 1; step < len(c.ready); {
		peers = append(peers, c.ready[(i+step)%len(c.ready)])
		if len(c.ready) <= allPairs {
			step++
		} else {
			step *= 2
		}
	}
	return peers
}

func (c *checkup) checkNetwork() error {
	awaited := map[*host][]*host{}
	for i, h := range c.ready {
		probe := &wire.Probe{Timeout: probePatience}
		for _, peer := range c.peersOf(i) {
			target := wire.Target{Token: peer.ready.ProbeToken}
			for _, address := range netif.Candidates(h.ready.Addresses, peer.ready.Addresses) {
				target.Addresses = append(target.Addresses, netip.AddrPortFrom(address.Prefix.Addr(), peer.ready.ProbePort))
			}
			probe.Targets, awaited[h] = append(probe.Targets, target), append(awaited[h], peer)
		}
		h.send(wire.Down{Probe: probe})
	}
	for len(awaited) > 0 {
		select {
		case e := <-c.events:
			if peers := awaited[e.host]; peers != nil && (e.Reached != nil || e.lost != "") {
				delete(awaited, e.host)
				c.probed(e, peers)
			}
		case <-c.ctx.Done():
			return c.interruption()
		}
	}
	return nil
}

func (c *checkup) probed(e event, peers []*host) {
	row := c.rows[e.host]
	if e.lost != "" {
		c.flag(e.host, &row.agent, e.lost)
		return
	}
	row.network = "ok"
	var unreached []*host
	var cause string
	for i, problem := range e.Reached {
		if problem != "" {
			unreached, cause = append(unreached, peers[i]), cmp.Or(cause, problem)
		}
	}
	if unreached != nil {
		c.flag(e.host, &row.network, fmt.Sprintf("cannot reach %s (%s); open TCP between the hosts, or choose another network with --iface", hostNames(unreached), cause))
	}
}

// print writes the table and the problems, and returns the number of hosts that have any.
func (c *checkup) print() (failed int) {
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
		if row.failed {
			failed++
		}
	}
	_ = table.Flush()
	for i, line := range c.problems.lines() {
		if i == 0 {
			text.WriteString("\n")
		}
		text.WriteString(line + "\n")
	}
	c.out.PrintResult(text.Bytes())
	return failed
}
