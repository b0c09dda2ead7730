package mapfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// Parse reads a mapping file. Its errors do not include the name.
func Parse(text, name string) (*File, error) {
	doc, err := decode(text)
	if err != nil {
		return nil, err
	}
	f := &File{Name: name, Settings: doc.Settings, Keys: doc.keys}
	return f, cmp.Or(
		readCount(&f.Size, "size", doc.Size, MaxRanks),
		readCount(&f.GPUsPerRank, "gpus_per_rank", doc.GPUsPerRank, hostfile.MaxGPUs),
		readCount(&f.CPUsPerRank, "cpus_per_rank", doc.CPUsPerRank, topology.MaxCPUs),
		f.readHosts(doc.Hosts),
		f.readPins(doc.Ranks))
}

// readCount checks the value of an optional key, and stores it in field.
func readCount(field *int, key string, value *int, most int) error {
	if value == nil {
		return nil
	}
	*field = *value
	if *value < 1 || *value > most {
		return fmt.Errorf("%s = %d: want a whole number from 1 to %d", key, *value, most)
	}
	return nil
}

func (f *File) readHosts(tables []HostTable) error {
	for i, table := range tables {
		where := fmt.Sprintf("[[host]] number %d", i+1)
		entry, err := table.entry(f.Name + ": " + where)
		if err != nil {
			return fmt.Errorf("%s: %w", where, err)
		}
		f.HostCount += len(entry.Names)
		if f.HostCount > hostfile.MaxHosts {
			return fmt.Errorf("%s: more than the limit of %d hosts", where, hostfile.MaxHosts)
		}
		f.Hosts = append(f.Hosts, entry)
	}
	return nil
}

func (t HostTable) entry(origin string) (e HostEntry, err error) {
	e = HostEntry{Host: hostfile.Host{Name: t.Name, Origin: origin}, GPUOrder: t.GPUOrder}
	e.Names, err = hostfile.Expand(strings.TrimSpace(t.Name))
	if err != nil {
		return e, fmt.Errorf("name = %.80q: %w", t.Name, err)
	}
	if t.User != "" {
		if err := e.Set("user", t.User); err != nil {
			return e, fmt.Errorf("user = %.60q: %w", t.User, err)
		}
	}
	set := func(key string, value *int) error {
		if value == nil {
			return nil
		}
		if err := e.Set(key, strconv.Itoa(*value)); err != nil {
			return fmt.Errorf("%s = %d: %w", key, *value, err)
		}
		return nil
	}
	if t.GPUOrder != nil && (len(t.GPUOrder) == 0 || len(t.GPUOrder) > hostfile.MaxGPUs) {
		return e, fmt.Errorf("gpu_order lists from 1 to %d GPUs; for none write gpus = 0", hostfile.MaxGPUs)
	}
	err = cmp.Or(set("port", t.Port), set("slots", t.Slots), set("max_slots", t.MaxSlots), set("gpus", t.GPUs))
	return e, err
}

func (f *File) readPins(tables []RankTable) error {
	for i, table := range tables {
		if table.Rank == nil || *table.Rank < 0 || *table.Rank >= MaxRanks {
			return fmt.Errorf("[[rank]] number %d: want rank = N, from 0 to %d", i+1, MaxRanks-1)
		}
		if err := f.addPins(table); err != nil {
			return fmt.Errorf("rank %d: %w", *table.Rank, err)
		}
	}
	return f.sortPins()
}

// addPins adds the pins of one [[rank]].
func (f *File) addPins(t RankTable) error {
	p, count, step := Pin{Rank: *t.Rank, GPUs: t.GPUs, CPUs: t.CPUs, NIC: t.NIC, Origin: f.Name}, 1, 1
	if err := cmp.Or(readCount(&p.Port, "port", t.Port, 1<<16-1), readCount(&count, "count", t.Count, MaxRanks),
		readCount(&step, "step", t.Step, MaxRanks)); err != nil {
		return err
	}
	switch {
	case t.Port != nil && t.Host == nil:
		return errors.New("port needs host")
	case t.Step != nil && t.Count == nil:
		return errors.New("step needs count")
	case strings.ContainsFunc(t.NIC, func(r rune) bool { return r <= ' ' || r > '~' }):
		return fmt.Errorf("nic = %.60q: not the name of a network device", t.NIC)
	case p.Rank+(count-1)*step >= MaxRanks || len(f.Pins)+count > MaxRanks:
		return fmt.Errorf("count = %d: passes the limit of %d ranks", count, MaxRanks)
	}
	hosts := []string{""}
	if t.Host != nil {
		var err error
		hosts, err = hostfile.Expand(strings.TrimSpace(*t.Host))
		if err != nil {
			return fmt.Errorf("host = %.80q: %w", *t.Host, err)
		}
		if len(hosts) != 1 && len(hosts) != count {
			return fmt.Errorf("host = %.80q: want one host, not a range, or count = %d to pin a rank on each", *t.Host, len(hosts))
		}
	}
	f.Pins = slices.Grow(f.Pins, count)
	for i := range count {
		p.HostName = hosts[i%len(hosts)]
		f.Pins = append(f.Pins, p)
		p.Rank += step
	}
	return nil
}
