package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"text/tabwriter"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/options"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/draw"
	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/algotable"
	"github.com/gorun-hpc/gorun/launcher"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

func topoCommand() options.Command {
	var format, show string
	return options.Command{
		Name: "topo", Summary: "show a machine, and where ranks would sit on it", Shared: options.HostFlags | options.PlacementFlags,
		Examples: []string{"gorun topo --host node1 -n 8"},
		Common:   []string{"host", "np", "topology"},
		Flags: []flags.Flag{
			formatFlag(&format, "print a tree (default), JSON or a picture", "text", "json", "svg"),
			{Name: "show", Value: "HOST", Help: "which of the hosts to show (default: the first)",
				Set: func(host string) error { show = host; return nil }},
		},
		Run: func(ctx context.Context, inv *options.Invocation) error { return printMachine(ctx, inv, format, show) },
	}
}

func printMachine(ctx context.Context, inv *options.Invocation, format, show string) error {
	if operands := inv.Operands(); len(operands) > 0 {
		return fmt.Errorf("topo takes no operand such as %q: name a file with --topology, or a host with --host", operands[0])
	}
	job := inv.Job
	job.Offline = job.Topology != nil
	var host *hostfile.Host
	var ranks []draw.Rank
	var err error
	switch {
	case inv.PlacesRanks():
		host, ranks, err = ranksToShow(ctx, job, show)
	case inv.HasFlag("host") || inv.HasFlag("hostfile") || show != "":
		host, err = hostToShow(job, show)
	}
	if err != nil {
		return err
	}
	machine, err := describeHost(ctx, job, host)
	if err != nil {
		return err
	}
	writers := map[string]func(io.Writer, *topology.Machine, []draw.Rank) error{
		"text": writeMachineText, "json": writeMachineJSON, "svg": draw.SVG,
	}
	return writers[format](stdout, machine, ranks)
}

// hostToShow returns the listed host with this name or, for no name, the first.
func hostToShow(job launcher.Job, name string) (*hostfile.Host, error) {
	job.Placement.ThisHost, _ = os.Hostname()
	hosts, err := job.Placement.AllHosts()
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(hosts, func(h hostfile.Host) bool { return name == "" || h.Name == name })
	if i < 0 {
		return nil, fmt.Errorf("--show %s: no such host is listed; name it with --host", name)
	}
	return &hosts[i], nil
}

// ranksToShow plans the job, and returns the named host, or else rank 0's, with its ranks.
func ranksToShow(ctx context.Context, job launcher.Job, name string) (*hostfile.Host, []draw.Rank, error) {
	// A bare name is one slot, but "--host a -n 8" can only ask for a picture of eight ranks.
	if hosts := job.Placement.Programs[0].Hosts; len(hosts) == 1 && hosts[0].Slots == 1 {
		job.Placement.Policy.Oversubscribe = true
	}
	if job.Placement.Policy.GPUBusy == "" { // a picture takes no card from anybody
		job.Placement.Policy.GPUBusy = mapping.GPUBusyAvoid
	}
	plan, err := launcher.Plan(ctx, job)
	if err != nil {
		return nil, nil, err
	}
	shown := plan.Ranks[0].Host
	if name != "" {
		shown = slices.IndexFunc(plan.Hosts, func(h mapping.Host) bool { return h.Name == name })
		if shown < 0 {
			return nil, nil, fmt.Errorf("--show %s: the job has no rank there; see gorun map", name)
		}
	}
	host := &plan.Hosts[shown]
	if others := len(plan.Ranks) - len(host.Ranks); others > 0 && name == "" {
		launcher.Notify(os.Stderr, launcher.HostShown{Host: host.Name})
	}
	ranks := make([]draw.Rank, len(host.Ranks))
	for i, number := range host.Ranks {
		placed := plan.Ranks[number]
		ranks[i] = draw.Rank{Rank: number, CPUs: placed.CPUs, NIC: placed.NIC}
		for _, gpu := range placed.GPUs {
			ranks[i].GPUs = append(ranks[i].GPUs, gpu.Index)
		}
	}
	return &host.Host, ranks, nil
}

// describeHost returns the machine in --topology, or else that of a host, or else this one.
func describeHost(ctx context.Context, job launcher.Job, host *hostfile.Host) (*topology.Machine, error) {
	switch {
	case job.Topology != nil:
		return job.Topology, nil
	case host == nil: // use an agent even for this machine, so that gorun can give up on it if the GPU driver hangs
		name, _ := os.Hostname()
		host, job.Method = &hostfile.Host{Name: name}, launcher.MethodLocal
	}
	job.Placement = mapping.Request{Hosts: []hostfile.Host{*host}}
	return launcher.Discover(ctx, job)
}

// writeMachineText draws the machine, and then lists the algorithms that the library would run between the ranks' GPUs
// or, with no ranks, between all GPUs.
func writeMachineText(w io.Writer, m *topology.Machine, ranks []draw.Rank) error {
	size := cmp.Or(len(ranks), len(m.UsableGPUs()))
	err := draw.Text(w, m, ranks)
	if err != nil || size < 2 || slices.ContainsFunc(ranks, func(r draw.Rank) bool { return len(r.GPUs) == 0 }) {
		return err
	}
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(out, "\nAlgorithms of %d Go ranks\twith CUDA IPC\twithout\n", size)
	facts := algotable.FactsOfSize(size) | algotable.Commutes | algotable.Regular | algotable.OnDevice
	for c := range algotable.Collectives {
		fmt.Fprintf(out, "  %v\t%s\t%s\n", c, algotable.Describe(c, facts|algotable.OneHost), algotable.Describe(c, facts))
	}
	return out.Flush()
}

// writeMachineJSON writes the machine alone, so that the file can serve as --topology. gorun map has the ranks.
func writeMachineJSON(w io.Writer, m *topology.Machine, _ []draw.Rank) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(m)
}
