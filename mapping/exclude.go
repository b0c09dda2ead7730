package mapping

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/internal/textfile"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// An Exclusion keeps a host, or some of its GPUs, out of a job. If no host of the job has exactly the name in Host,
// it applies to those whose names differ from it only in case, or by having or lacking a domain.
type Exclusion struct {
	Host string
	Port int   // 0 means every port
	GPUs []int // indexes; none means the whole host
}

// ParseExclusions reads a value of --exclude, such as "node[3-4],node1:gpu0,node2:gpu[0-1]".
func ParseExclusions(text string) ([]Exclusion, error) {
	var list []Exclusion
	for _, item := range textfile.Items(text) {
		item = strings.TrimSpace(item)
		if item == "" {
			continue
		}
		names, gpus, err := cutGPUs(item)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", item, err)
		}
		hosts, err := hostfile.ParseList(names)
		if err != nil {
			return nil, fmt.Errorf("%q does not name hosts, as node1 and node[3-4] do", names)
		}
		if strings.Contains(names, "]:") || strings.Count(names, ":") == 1 {
			return nil, fmt.Errorf("%q: slots cannot be excluded; name a GPU as in %s:gpu0", item, hosts[0].Name)
		}
		if len(list)+len(hosts) > hostfile.MaxHosts {
			return nil, fmt.Errorf("more than the limit of %d names", hostfile.MaxHosts)
		}
		for _, h := range hosts {
			list = append(list, Exclusion{h.Name, h.Port, gpus})
		}
	}
	return list, nil
}

// cutGPUs splits an item such as "node1:gpu[0-1]" into its hosts and its GPUs, if it has any.
func cutGPUs(item string) (names string, gpus []int, err error) {
	colon := strings.LastIndexByte(item, ':')
	numbers, found := strings.CutPrefix(strings.ToLower(item[colon+1:]), "gpu")
	if colon < 0 || !found {
		return item, nil, nil
	}
	set, err := topology.ParseCPUSet(strings.Trim(numbers, "[]")) // a list of GPUs is written like one of CPUs
	gpus = set.IDs()
	if err != nil || len(gpus) == 0 || slices.Max(gpus) >= hostfile.MaxGPUs {
		return "", nil, errors.New("want the indexes that `gorun map` shows, as in gpu0 or gpu[0-1,3]")
	}
	return item[:colon], gpus, nil
}

// MatchedExclusions returns those of r.Exclude that apply to hosts of the request, with each host's name written as the
// request writes it. It returns nil if the request is invalid.
func (r Request) MatchedExclusions() []Exclusion {
	list := r.Exclude
	if len(list) == 0 {
		return nil
	}
	r.Exclude = nil
	j, err := r.resolve()
	if err != nil {
		return nil
	}
	var matched []Exclusion
	matcher := newHostMatcher(j.hosts, r.ThisHost)
	for _, e := range list {
		for _, h := range matcher.find(e) {
			matched = append(matched, Exclusion{Host: h.Name, Port: e.Port, GPUs: e.GPUs})
		}
	}
	return matched
}

// exclude marks the hosts and GPUs that are left out.
func (j *job) exclude(list []Exclusion, maxHosts int, thisHost string) error {
	if len(list) == 0 && maxHosts <= 0 {
		return nil
	}
	matcher := newHostMatcher(j.hosts, thisHost)
	for _, e := range list {
		hosts := matcher.find(e)
		for _, h := range hosts {
			h.excluded = h.excluded || len(e.GPUs) == 0
			h.excludedGPUs = append(h.excludedGPUs, e.GPUs...)
		}
		if len(hosts) > 0 {
			continue
		}
		if other := matcher.incomparable(e.Host); other != nil {
			return fmt.Errorf("--exclude %s: the job has no host of that name, and cannot tell whether %s is the same machine, "+
				"as only one of the two is an address; write it as the list of hosts does, or leave it out", e.Host, other.Name)
		}
		j.notes.addName(e.Host, "--exclude names it, but the job has no host of that name")
	}
	if maxHosts > 0 {
		j.keepFirstHosts(maxHosts)
	}
	for _, pin := range j.pins {
		if pin != nil && pin.host != nil && pin.host.excluded {
			return pin.errorf("pinned to %s, which is excluded", pin.host.Host)
		}
	}
	if !slices.ContainsFunc(j.hosts, func(h *jobHost) bool { return !h.excluded }) {
		return errors.New("every host is excluded")
	}
	return nil
}

// keepFirstHosts excludes the hosts after the first n that can take ranks.
func (j *job) keepFirstHosts(n int) {
	for _, h := range j.hosts {
		if h.excluded || h.settings().Slots == hostfile.None {
			continue
		}
		h.excluded = n <= 0
		n--
	}
}

// excludedUUIDs returns the UUIDs of the excluded GPUs, so that they stay excluded if their machine has a second name.
func (s *surveyor) excludedUUIDs() map[string]bool {
	uuids := map[string]bool{}
	for _, h := range s.contacts {
		for _, index := range h.excludedGPUs {
			switch {
			case h.Machine == nil || h.Trusted && s.job.declaredGPUs(h) > 0:
			case index < 0 || index >= len(h.Machine.GPUs):
				s.job.notes.add(h, fmt.Sprintf("--exclude names GPU %d, but it has %s", index, text.Plural(len(h.Machine.GPUs), "GPU")))
			case !h.Described && h.Machine.GPUs[index].UUID != "":
				uuids[h.Machine.GPUs[index].UUID] = true
			}
		}
	}
	return uuids
}

// exclude leaves out the GPUs for which isOut is true. reason follows their numbers in messages.
func (u *hostGPUs) exclude(isOut func(GPU) bool, reason string) {
	var out []GPU
	for _, g := range u.gpus {
		if isOut(g) {
			out = append(out, g)
		}
	}
	u.gpus, u.displayCards = slices.DeleteFunc(u.gpus, isOut), slices.DeleteFunc(u.displayCards, isOut)
	if len(out) > 0 {
		u.excluded = append(u.excluded, out...)
		u.reasons = append(u.reasons, "GPU "+text.Sequence(gpuIndexes(out))+" "+reason)
	}
}
