package hostfile

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

// Scheduler names a system that hands hosts to a job.
type Scheduler string

// The schedulers that FromEnvironment knows.
const (
	Slurm       Scheduler = "Slurm"
	PBS         Scheduler = "PBS"
	LSF         Scheduler = "LSF"
	GridEngine  Scheduler = "Grid Engine"
	MPIOperator Scheduler = "MPI operator" // Kubeflow's, or anything else that sets an MPI's default hostfile
)

// sources are tried in order, and the first whose variable is set is used.
var sources = []struct {
	scheduler Scheduler
	variable  string
	read      func(variable string, getenv func(string) string) ([]Host, error)
}{
	{Slurm, "SLURM_JOB_NODELIST", slurmHosts},
	{Slurm, "SLURM_NODELIST", slurmHosts},
	{PBS, "PBS_NODEFILE", slotPerLine},
	{LSF, "LSB_MCPU_HOSTS", lsfPairs},
	{LSF, "LSB_DJOB_HOSTFILE", slotPerLine},
	{LSF, "LSB_HOSTS", slotPerWord},
	{GridEngine, "PE_HOSTFILE", gridEngineHosts},
	{MPIOperator, "OMPI_MCA_orte_default_hostfile", plainHostfile},
	{MPIOperator, "PRTE_MCA_prte_default_hostfile", plainHostfile},
	{MPIOperator, "I_MPI_HYDRA_HOST_FILE", plainHostfile},
	{MPIOperator, "HYDRA_HOST_FILE", plainHostfile},
}

// FromEnvironment returns the hosts and slots that a scheduler has allocated, given a function like os.Getenv.
// Outside an allocation it returns no hosts, an empty Scheduler and no error.
func FromEnvironment(getenv func(string) string) ([]Host, Scheduler, error) {
	for _, source := range sources {
		if getenv(source.variable) == "" {
			continue
		}
		hosts, err := source.read(source.variable, getenv)
		if err != nil {
			err = fmt.Errorf("reading the %s hosts from $%s: %w", source.scheduler, source.variable, err)
		}
		return hosts, source.scheduler, err
	}
	return nil, "", nil
}

func slurmHosts(variable string, getenv func(string) string) ([]Host, error) {
	l := list{tally: true}
	for _, pattern := range splitOutsideBrackets(getenv(variable), isComma) {
		if err := l.add(entry{Host: Host{Name: pattern, Origin: variable}, token: pattern}); err != nil {
			return nil, err
		}
	}
	hosts, err := l.finish(variable)
	if err != nil {
		return nil, err
	}
	for _, counts := range []string{"SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"} {
		text := getenv(counts)
		if text == "" {
			continue
		}
		if err = setSlurmSlots(hosts, text); err == nil {
			break
		}
		// Inside a step, as under "srun --pty bash", the tasks are the step's, which may have fewer nodes than the job.
		if err = tokenError(counts, text, err); getenv("SLURM_STEP_ID") == "" {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	return hosts, nil
}

// setSlurmSlots applies counts such as "4(x2),1".
func setSlurmSlots(hosts []Host, counts string) error {
	mismatch := fmt.Errorf("want a count for each of the %d nodes", len(hosts))
	for item := range strings.SplitSeq(counts, ",") {
		slots, times, repeated := strings.Cut(item, "(x")
		if !repeated {
			times = "1"
		}
		n, err := number(strings.TrimSuffix(times, ")"), 1, len(hosts))
		if err != nil {
			return mismatch
		}
		for i := range n {
			if err := hosts[i].Set("slots", slots); err != nil {
				return err
			}
		}
		hosts = hosts[n:]
	}
	if len(hosts) > 0 {
		return mismatch
	}
	return nil
}

func plainHostfile(variable string, getenv func(string) string) ([]Host, error) {
	return Load(getenv(variable))
}

func slotPerLine(variable string, getenv func(string) string) ([]Host, error) {
	return tallyFile(getenv(variable), (*list).addWords)
}

// gridEngineHosts reads lines of "host slots queue processors". A host has a line for each of its queues.
func gridEngineHosts(variable string, getenv func(string) string) ([]Host, error) {
	return tallyFile(getenv(variable), (*list).addPair)
}

func tallyFile(path string, add func(*list, []string, string) error) ([]Host, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	l := list{tally: true}
	return l.read(file, path, func(words []string, origin string) error { return add(&l, words, origin) })
}

// lsfPairs reads "a 4 b 2".
func lsfPairs(variable string, getenv func(string) string) ([]Host, error) {
	l := list{tally: true}
	for words := strings.Fields(getenv(variable)); len(words) > 0; words = words[2:] {
		if err := l.addPair(words, variable); err != nil {
			return nil, err
		}
	}
	return l.finish(variable)
}

func slotPerWord(variable string, getenv func(string) string) ([]Host, error) {
	l := list{tally: true}
	for word := range strings.FieldsSeq(getenv(variable)) {
		if err := l.addWords([]string{word}, variable); err != nil {
			return nil, err
		}
	}
	return l.finish(variable)
}

// addPair adds the host and the slot count that words begin with.
func (l *list) addPair(words []string, origin string) error {
	if len(words) < 2 {
		return tokenError(origin, words[0], errors.New("the slot count is missing"))
	}
	return l.addWords([]string{words[0], "slots=" + words[1]}, origin)
}
