package remote

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// A scheduler describes a batch system, and its own program for running a command on one of a job's hosts.
type scheduler struct {
	method       option.Method
	program      string
	dirs         []string // where the program may be, besides PATH
	jobKind      string   // what gorun must run in, for messages
	hostsPrefix  string   // starts the names of the variables that list the job's hosts; empty if any host will do
	jobVariable  string   // a variable that is set in such a job
	hydra        []string // the names that MPICH's and Intel's launchers have for it
	gpuVariables []string // variables which show that the job has GPUs of its own
	options      func(host string) []string
}

var schedulers = []scheduler{
	{
		method: option.MethodPBS, program: "pbs_tmrsh", dirs: []string{"$PBS_EXEC/bin", "/opt/pbs/bin"},
		jobKind: "a PBS job", hostsPrefix: "PBS_", jobVariable: "PBS_NODEFILE",
		hydra: []string{"pbs", "pbsdsh"}, gpuVariables: []string{"CUDA_VISIBLE_DEVICES"},
		options: func(host string) []string { return []string{host} },
	},
	{
		method: option.MethodLSF, program: "blaunch", dirs: []string{"$LSF_BINDIR"},
		jobKind: "an LSF job", hostsPrefix: "LSB_", jobVariable: "LSB_JOBID",
		hydra: []string{"lsf"}, gpuVariables: []string{"CUDA_VISIBLE_DEVICES_ORIG", "CUDA_VISIBLE_DEVICES1"},
		options: func(host string) []string { return []string{host} },
	},
	{
		method: option.MethodGridEngine, program: "qrsh", dirs: []string{"$SGE_BINARY_PATH", "$SGE_ROOT/bin/$ARC"},
		jobKind: "a Grid Engine job with a parallel environment", hostsPrefix: "PE_", jobVariable: "PE_HOSTFILE",
		hydra: []string{"sge"}, gpuVariables: []string{"SGE_HGR_gpu", "SGE_HGR_GPU"},
		options: func(host string) []string { return []string{"-inherit", host} },
	},
	{
		method: option.MethodKubectl, program: "kubectl", dirs: []string{"/opt/kube"}, jobVariable: "KUBERNETES_SERVICE_HOST",
		// The MPI operator lists a pod as POD.SERVICE.NAMESPACE.svc.
		options: func(host string) []string { return []string{"exec", "-i", firstLabel(host), "--"} },
	},
}

func allSchedulers() []scheduler { return append([]scheduler{srun}, schedulers...) }

// A batchJob is the job that this process runs in, under some scheduler.
type batchJob struct {
	scheduler
	path  string            // empty if the program is not installed
	hosts map[string]string // the scheduler's names for the hosts, by full and by short name
}

// findBatchJob returns the job under the scheduler that a method names or, for Auto, under any. It may be nil.
func findBatchJob(method option.Method) (*batchJob, error) {
	for _, s := range schedulers {
		inJob := os.Getenv(s.jobVariable) != ""
		switch {
		case s.method == method && !inJob && s.jobKind != "":
			return nil, fmt.Errorf("--launcher %s works only in %s, and $%s is not set", method, s.jobKind, s.jobVariable)
		case s.method == method:
			job, err := s.locate()
			if job.path == "" {
				return nil, fmt.Errorf("--launcher %s needs %s; add its directory to PATH", s.method, s.program)
			}
			return job, err
		case method == option.MethodAuto && inJob:
			if job, err := s.locate(); err == nil && job.path != "" {
				return job, nil
			}
		}
	}
	return nil, nil
}

// inBatchJob reports whether this process runs in a batch job, even if the scheduler's programs are missing.
func inBatchJob() bool {
	return slices.ContainsFunc(allSchedulers(), func(s scheduler) bool { return s.hostsPrefix != "" && os.Getenv(s.jobVariable) != "" })
}

// locate finds the scheduler's program and the job's hosts.
func (s scheduler) locate() (*batchJob, error) {
	job := &batchJob{scheduler: s, hosts: map[string]string{}}
	job.path, _ = exec.LookPath(s.program)
	for _, dir := range s.dirs {
		if job.path == "" {
			job.path, _ = exec.LookPath(os.ExpandEnv(dir) + "/" + s.program)
		}
	}
	if s.hostsPrefix == "" {
		return job, nil
	}
	hosts, _, err := hostfile.FromEnvironment(func(name string) string {
		if !strings.HasPrefix(name, s.hostsPrefix) {
			return ""
		}
		return os.Getenv(name)
	})
	for _, h := range hosts {
		job.hosts[shortName(h.Name)] = h.Name
	}
	for _, h := range hosts {
		job.hosts[h.Name] = h.Name
	}
	return job, err
}

// nameOf returns the scheduler's name for a host, or "" if the job has no such host.
func (job *batchJob) nameOf(host hostfile.Host) string {
	if job.hostsPrefix == "" {
		return host.Name
	}
	if name, ok := job.hosts[host.Name]; ok {
		return name
	}
	return job.hosts[shortName(host.Name)]
}

// shell returns the method that runs the scheduler's program, which lies at path, for the host that it calls name.
func (s scheduler) shell(starter *starter, path, name string) remoteShell {
	words := append([]string{path}, s.options(name)...)
	return remoteShell{starter: starter, words: words, isScheduler: true, noStdout: s.method == option.MethodPBS}
}

// schedulerOf returns the scheduler that a command in place of ssh means, as "qrsh" does to mpirun.
func schedulerOf(command []string) (scheduler, bool) {
	for _, s := range schedulers {
		isForeign := func(word string) bool { return !slices.Contains(s.options(""), word) }
		if filepath.Base(command[0]) == s.program && !slices.ContainsFunc(command[1:], isForeign) {
			return s, true
		}
	}
	return scheduler{}, false
}

// askedFor returns the variable by which the site tells other launchers to use this scheduler, or "".
func (s scheduler) askedFor() string {
	for _, name := range []string{"HYDRA_LAUNCHER", "HYDRA_BOOTSTRAP", "I_MPI_HYDRA_BOOTSTRAP"} {
		if slices.Contains(s.hydra, os.Getenv(name)) {
			return name
		}
	}
	return ""
}

// grantsGPUs reports whether the job has GPUs of its own, which a login could not tell from the others.
func (s scheduler) grantsGPUs() bool {
	if s.method == option.MethodPBS && os.Getenv("PBS_GPUFILE") != "" {
		return false
	}
	return slices.ContainsFunc(os.Environ(), func(entry string) bool {
		isEmpty := strings.HasSuffix(entry, "=")
		return !isEmpty && slices.ContainsFunc(s.gpuVariables, func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
	})
}

// siteCommand returns what the environment tells Open MPI to run in place of plain ssh, and the variable that does.
func siteCommand() (command []string, variable string) {
	first := func(names ...string) (value, name string) {
		for _, name := range names {
			if value := strings.TrimSpace(os.Getenv(name)); value != "" {
				return value, name
			}
		}
		return "", ""
	}
	list, variable := first("OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent", "OMPI_MCA_plm_ssh_agent", "OMPI_MCA_orte_rsh_agent")
	args, argsVariable := first("OMPI_MCA_plm_rsh_args", "PRTE_MCA_plm_ssh_args", "OMPI_MCA_plm_ssh_args")
	if list == "" {
		list, variable = "ssh", argsVariable
	}
	// The value lists alternatives, as in "ssh : rsh", of which the first that is installed counts.
	for alternative := range strings.SplitSeq(list, ":") {
		command = strings.Fields(alternative + " " + args)
		if len(command) > 0 && isInstalled(command[0]) {
			break
		}
	}
	if slices.Equal(command, []string{"ssh"}) || list == "ssh : rsh" && args == "" {
		return nil, ""
	}
	return command, variable
}

func isInstalled(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}
