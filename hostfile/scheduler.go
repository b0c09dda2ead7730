package hostfile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/textfile"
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
	{Slurm, "SLURM_HET_SIZE", slurmParts},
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

func plainHostfile(variable string, getenv func(string) string) ([]Host, error) {
	return Load(getenv(variable))
}

func slotPerLine(variable string, getenv func(string) string) ([]Host, error) {
	l := list{addsSlots: true}
	return textfile.Load(getenv(variable), l.read)
}

// gridEngineHosts reads lines of "host slots queue processors". A host has a line for each of its queues.
func gridEngineHosts(variable string, getenv func(string) string) ([]Host, error) {
	l := list{addsSlots: true, inPairs: true}
	return textfile.Load(getenv(variable), l.read)
}

// lsfPairs reads "a 4 b 2".
func lsfPairs(variable string, getenv func(string) string) ([]Host, error) {
	l := list{addsSlots: true, inPairs: true}
	return l.readWords(getenv(variable), variable, 2)
}

func slotPerWord(variable string, getenv func(string) string) ([]Host, error) {
	l := list{addsSlots: true}
	return l.readWords(getenv(variable), variable, 1)
}

// readWords is like read, for a text in which each entry has the same number of words.
func (l *list) readWords(text, origin string, perEntry int) ([]Host, error) {
	for words := range slices.Chunk(strings.Fields(text), perEntry) {
		if err := l.addWords(words, origin); err != nil {
			return nil, err
		}
	}
	return l.finish(origin)
}
