package options

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher/option"
	"github.com/gorun-hpc/gorun/mapping"
)

// programHosts returns the hosts that one program has to itself. The first program's hostfile serves the whole job.
func (b *builder) programHosts(s section) ([]hostfile.Host, error) {
	switch {
	case len(s.hosts) > 0:
		return b.parseHostLists(s.hosts)
	case s.hostfile == "" || s.hostfile == b.sections[0].hostfile:
		return nil, nil
	}
	return load(b.Files, s.hostfile, hostfile.Load)
}

// parseHostLists reads the values of --host. Under --ppn, a list of bare names gets that many slots on each host.
func (b *builder) parseHostLists(lists []string) ([]hostfile.Host, error) {
	list := strings.Join(lists, ",")
	hosts, err := hostfile.ParseList(list)
	if given := b.placement; given.isPPN && !strings.ContainsAny(list, ":=") {
		for i := range hosts {
			hosts[i].Slots = max(hosts[i].Slots, given.perUnit)
		}
	}
	return hosts, err
}

// findHosts finds hosts for a job whose command line names none. It takes the first of: a scheduler's allocation,
// --default-hostfile, the hostfile that an MPI's variable names, and the hosts of a weaker layer.
func (b *builder) findHosts() (hostfile.Scheduler, error) {
	request, given := &b.Job.Placement, b.hosts
	if request.Hosts != nil || len(request.Programs[0].Hosts) > 0 {
		return "", nil
	}
	type allocation struct {
		hosts     []hostfile.Host
		scheduler hostfile.Scheduler
	}
	found, err := load(b.Files, "the hostfile that the environment names", func(string) (allocation, error) {
		hosts, scheduler, err := hostfile.FromEnvironment(b.translator.Getenv)
		return allocation{hosts, scheduler}, err
	})
	if _, stuck := errors.AsType[*userfile.StuckError](err); stuck {
		return "", err
	}
	request.Hosts = slices.Clone(found.hosts) // their slots may be changed for this job
	scheduler := found.scheduler
	pinsNameHosts := request.File != nil && request.File.Decides("hostfile")
	switch {
	case scheduler == hostfile.Slurm && err == nil:
		b.hosts.fromSlurm = true
		widenSlurmSlots(*request)
	case scheduler != "" && scheduler != hostfile.MPIOperator:
	case given.defaultFile != "" && (scheduler != "" || !pinsNameHosts):
		request.Hosts, err = load(b.Files, given.defaultFile, hostfile.Load)
	case scheduler != "":
	case given.fallback.hosts != nil:
		request.Hosts, err = b.parseHostLists(given.fallback.hosts)
	case given.fallback.hostfile != "":
		request.Hosts, err = load(b.Files, given.fallback.hostfile, hostfile.Load)
	}
	return scheduler, err
}

// listedHosts returns the hosts of the job and of each program. A host may appear twice.
func listedHosts(request mapping.Request) []hostfile.Host {
	hosts := slices.Clip(request.Hosts)
	for _, p := range request.Programs {
		hosts = append(hosts, p.Hosts...)
	}
	return hosts
}

// needsLogins reports whether the job may have a host other than this machine.
func (b *builder) needsLogins() bool {
	job := &b.Job
	if job.Method == option.MethodLocal {
		return false
	}
	if job.Placement.File != nil && job.Placement.File.Decides("hostfile") {
		return true
	}
	return slices.ContainsFunc(listedHosts(job.Placement), func(h hostfile.Host) bool {
		hostname, _ := os.Hostname()
		return h.Port != 0 || !namesMachine(h.Name, hostname)
	})
}

// checkTypedExclusions refuses an item of --exclude that matches no host, since a mistyped name would let the job run
// on the host that the user means to avoid. Of a range, one match is enough. A batch script cannot know which hosts
// its scheduler will choose, so there the planner only warns.
func (b *builder) checkTypedExclusions(scheduler hostfile.Scheduler) error {
	if b.typedExclusions == 0 || scheduler != "" && scheduler != hostfile.MPIOperator {
		return nil
	}
	request := b.Job.Placement
	request.ThisHost, _ = os.Hostname()
	listed := map[string]bool{}
	for _, h := range listedHosts(request) {
		listed[h.Name] = true
	}
	isListed := func(e mapping.Exclusion) bool { return e.Port == 0 && listed[e.Host] } // quicker than matching
	items := regexp.MustCompile(`(?:\[[^\]]*\]|[^,])+`).FindAllString(strings.Join(b.typedExcludeLists, ","), -1)
	for _, item := range items {
		request.Exclude, _ = mapping.ParseExclusions(item) // the flag has checked it
		if len(request.Exclude) == 0 || slices.ContainsFunc(request.Exclude, isListed) || len(request.MatchedExclusions()) > 0 {
			continue
		}
		if _, err := request.AllHosts(); err != nil {
			return err
		}
		return fmt.Errorf("--exclude %.80q matches none of the job's hosts; write it as the list of hosts does, or leave it out; "+
			"for a host that only some jobs have, save exclude as a default", item)
	}
	return nil
}

// adjustExclusions excludes this machine under --nolocal. It also drops saved exclusions of hosts that the job
// does not have, since those, unlike typed ones, are no mistake.
func (b *builder) adjustExclusions() error {
	request, typed, noLocal := &b.Job.Placement, b.typedExclusions, b.hosts.noLocal
	if !noLocal && len(request.Exclude) == typed {
		return nil
	}
	whole := *request
	whole.Exclude = nil
	whole.ThisHost, _ = os.Hostname()
	hosts, err := whole.AllHosts()
	if err != nil {
		return err
	}
	whole.Exclude = request.Exclude[typed:]
	request.Exclude = append(request.Exclude[:typed], whole.MatchedExclusions()...)
	if !noLocal {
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

// namesMachine reports whether name is this machine's name or one of its addresses. It does not resolve the name.
func namesMachine(name, hostname string) bool {
	if address, err := netip.ParseAddr(name); err == nil {
		own, _ := net.InterfaceAddrs()
		return slices.ContainsFunc(own, func(a net.Addr) bool { return strings.HasPrefix(a.String(), address.String()+"/") })
	}
	name, hostname = strings.ToLower(name), strings.ToLower(hostname)
	return name == "localhost" || name == hostname || strings.HasPrefix(name, hostname+".") || strings.HasPrefix(hostname, name+".")
}
