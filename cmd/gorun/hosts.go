package main

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/mapping"
)

// findHosts gives a job whose flags name no hosts those of a scheduler, or else the default ones.
func (inv *invocation) findHosts() (scheduler hostfile.Scheduler, err error) {
	request := &inv.job.Placement
	if request.Hosts != nil || len(request.Programs[0].Hosts) > 0 {
		return "", nil
	}
	type allocation struct {
		hosts     []hostfile.Host
		scheduler hostfile.Scheduler
	}
	found, err := load(inv, "the hostfile that the environment names", func(string) (allocation, error) {
		hosts, scheduler, err := hostfile.FromEnvironment(inv.getenv)
		return allocation{hosts, scheduler}, err
	})
	if _, stuck := errors.AsType[*userfile.StuckError](err); stuck {
		return "", err
	}
	request.Hosts, scheduler = found.hosts, found.scheduler
	switch {
	case scheduler == hostfile.Slurm && err == nil:
		inv.hostsFromSlurm = true
		widenSlurmSlots(*request)
	case scheduler != "" && scheduler != hostfile.MPIOperator:
	case inv.defaultHostfile != "" && (request.File == nil || scheduler != "" || !request.File.Settles("hostfile")):
		request.Hosts, err = load(inv, inv.defaultHostfile, hostfile.Load)
	case scheduler != "":
	case inv.fallback.hosts != nil:
		request.Hosts, err = inv.ownHosts(inv.fallback)
	case inv.fallback.hostfile != "":
		request.Hosts, err = load(inv, inv.fallback.hostfile, hostfile.Load)
	}
	return scheduler, err
}

// listedHosts returns the hosts of the job's lists, in which one may appear twice.
func (inv *invocation) listedHosts() []hostfile.Host {
	hosts := slices.Clip(inv.job.Placement.Hosts)
	for _, p := range inv.job.Placement.Programs {
		hosts = append(hosts, p.Hosts...)
	}
	return hosts
}

// setDefaultSlots obeys Open MPI's key for the slots of a hostfile's bare names.
func (inv *invocation) setDefaultSlots(key, value string) error {
	if value == "" || value == "cores" { // Open MPI's own default
		return nil
	}
	slots, _ := strconv.Atoi(value)
	for i, h := range inv.job.Placement.Hosts {
		if h.Slots != 0 {
			continue
		}
		if slots < 1 || slots > hostfile.MaxSlots {
			return fmt.Errorf("the MCA key %s %.80q: want a number from 1 to %d, or use --use-hwthread-cpus or --map-by ppr%s", key, value, hostfile.MaxSlots, ignoreAdvice(key))
		}
		inv.job.Placement.Hosts[i].Slots = slots
	}
	return nil
}

// settleExclusions adds this machine under --nolocal. It drops saved exclusions of hosts that the job does not have,
// which are no mistake. typed is how many come from flags.
func (inv *invocation) settleExclusions(typed int) error {
	request := &inv.job.Placement
	if !inv.noLocal && len(request.Exclude) == typed {
		return nil
	}
	whole := *request
	whole.Exclude = nil
	whole.ThisHost, _ = os.Hostname()
	hosts, err := whole.AllHosts()
	if err != nil {
		return err
	}
	listed := map[string]bool{}
	for _, h := range hosts {
		listed[h.Name] = true
	}
	saved := slices.DeleteFunc(slices.Clone(request.Exclude[typed:]), func(e mapping.Exclusion) bool { return !listed[e.Host] })
	request.Exclude = append(request.Exclude[:typed], saved...)
	if !inv.noLocal {
		return nil
	}
	others := 0
	for _, h := range hosts {
		if h.Port == 0 && namesMachine(h.Name, whole.ThisHost) {
			request.Exclude = append(request.Exclude, mapping.Exclusion{Host: h.Name})
		} else {
			others++
		}
	}
	if others == 0 {
		return errors.New("--nolocal leaves no host; list others with --hostfile or --host")
	}
	return nil
}

// namesMachine reports, without resolving it, whether name is that of this machine or one of its addresses.
func namesMachine(name, hostname string) bool {
	if address, err := netip.ParseAddr(name); err == nil {
		own, _ := net.InterfaceAddrs()
		return slices.ContainsFunc(own, func(a net.Addr) bool { return strings.HasPrefix(a.String(), address.String()+"/") })
	}
	name, hostname = strings.ToLower(name), strings.ToLower(hostname)
	return name == "localhost" || name == hostname || strings.HasPrefix(name, hostname+".") || strings.HasPrefix(hostname, name+".")
}
