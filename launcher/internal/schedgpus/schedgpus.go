// Package schedgpus finds the GPUs that PBS or Grid Engine has given a job, where the scheduler only lists
// them and does not hide the others.
package schedgpus

import (
	"bufio"
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

const visible = "CUDA_VISIBLE_DEVICES"

var (
	// Grid Engine lists a task's GPUs under the names that sites give the resource.
	gridEngineVariables = []string{"SGE_HGR_gpu", "SGE_HGR_GPU", "SGE_HGR_gpus", "SGE_HGR_gpu_card"}
	slurmVariables      = []string{"SLURM_STEP_GPUS", "SLURM_JOB_GPUS"}
)

// Variables are those in which schedulers list a task's GPUs. Each describes one host, so agents report them.
var Variables = slices.Concat(gridEngineVariables, slurmVariables)

// A List holds the numbers of the cards that a job has on each host, by the first label of the host's name. A host that
// is not in it is not limited.
type List map[string][]string

// Read reads $PBS_GPUFILE, which has a line such as "node2-gpu4" for each card.
func Read(getenv func(string) string) (List, error) {
	path := getenv("PBS_GPUFILE")
	file, err := os.Open(path)
	if os.IsNotExist(err) { // Torque names the file even in a job without GPUs
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading the job's GPUs from $PBS_GPUFILE: %w", err)
	}
	defer file.Close()
	list := List{}
	words := bufio.NewScanner(file)
	words.Split(bufio.ScanWords)
	for words.Scan() {
		word := words.Text()
		at := strings.LastIndex(word, "-gpu")
		if at <= 0 || !isNumber(word[at+len("-gpu"):]) {
			return nil, fmt.Errorf("%s, which $PBS_GPUFILE names, has %.80q; want HOST-gpuN, or unset the variable", path, word)
		}
		host := firstLabel(word[:at])
		list[host] = append(list[host], word[at+len("-gpu"):])
	}
	if err := words.Err(); err != nil {
		return nil, fmt.Errorf("reading the job's GPUs from $PBS_GPUFILE: %w", err)
	}
	if len(list) == 0 {
		return nil, nil
	}
	nodes, _, _ := hostfile.FromEnvironment(getenv) // an error is reported by the code that reads the job's hosts
	for _, node := range nodes {
		if _, listed := list[firstLabel(node.Name)]; !listed {
			list[firstLabel(node.Name)] = nil
		}
	}
	return list, nil
}

// Narrow returns a host's visibility variables as they would be if the scheduler hid what it has not granted.
// env holds those that the agent reported, with Variables.
func (l List) Narrow(env map[string]string, machine *topology.Machine, host string) map[string]string {
	granted, limited := l.granted(env, host, machine.Name)
	if !limited {
		return env
	}
	cards := map[int]bool{}
	for _, gpu := range machine.GPUs {
		cards[gpu.Ordinal] = true
	}
	// A cgroup that hides the other cards also renumbers the granted ones, so the list does not apply.
	if len(cards) <= len(granted) {
		return env
	}
	shown, isSet := env[visible]
	var allowed []string
	for _, gpu := range machine.GPUs {
		if !isAmong(gpu, granted) || isSet && !isAmong(gpu, strings.Split(shown, ",")) {
			continue
		}
		allowed = append(allowed, cmp.Or(gpu.UUID, strconv.Itoa(gpu.Ordinal)))
	}
	narrowed := map[string]string{}
	maps.Copy(narrowed, env)
	narrowed[visible] = strings.Join(allowed, ",")
	return narrowed
}

// HasGPUsOn reports whether a scheduler, which may also be Slurm, has given the job GPUs on a host. env is as for Narrow.
func (l List) HasGPUsOn(env map[string]string, machine *topology.Machine, host string) bool {
	cards, _ := l.granted(env, host, machine.Name)
	return len(cards) > 0 || slices.ContainsFunc(slurmVariables, func(name string) bool { return env[name] != "" })
}

// granted returns the job's cards on the host that has these names, and whether the scheduler limits it to those.
func (l List) granted(env map[string]string, names ...string) (cards []string, limited bool) {
	for _, name := range names {
		listed, isNode := l[firstLabel(name)]
		if len(listed) > 0 {
			return listed, true
		}
		limited = limited || isNode
	}
	if limited {
		return nil, true
	}
	if _, isSet := env[visible]; isSet { // the ids are the site's own, and it has translated them
		return nil, false
	}
	for _, name := range gridEngineVariables {
		for id := range strings.FieldsSeq(env[name]) {
			switch number := strings.TrimLeftFunc(id, func(r rune) bool { return r < '0' || r > '9' }); {
			case isNumber(number): // as in "3" or "gpu3"; an amount reads "1.000000"
				cards = append(cards, number)
			case strings.HasPrefix(id, "GPU-"):
				cards = append(cards, id)
			}
		}
	}
	return cards, len(cards) > 0
}

// isAmong reports whether one of ids is a GPU's number, or starts its UUID or its card's.
func isAmong(gpu topology.GPU, ids []string) bool {
	return slices.ContainsFunc(ids, func(id string) bool {
		id = strings.TrimSpace(id)
		if number, err := strconv.Atoi(id); err == nil {
			return number == gpu.Ordinal
		}
		return id != "" && (strings.HasPrefix(gpu.UUID, id) || strings.HasPrefix(gpu.CardUUID, id))
	})
}

func isNumber(text string) bool {
	_, err := strconv.ParseUint(text, 10, 16)
	return err == nil
}

func firstLabel(name string) string {
	label, _, _ := strings.Cut(strings.ToLower(name), ".")
	return label
}
