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

// A starter is a scheduler's own program for running a command on one of a job's hosts.
type starter struct {
	method  option.Method
	program string
	homes   []string // where the program may be, besides PATH
	job     string   // what gorun must run in, for messages
	prefix  string   // of the variables that list the job's hosts; empty if any host will do
	needs   string   // a variable that is set in such a job
	hydra   []string // what MPICH's and Intel's launchers call it
	grants  []string // variables which show that the job has GPUs of its own
	options func(host string) []string
}

var starters = []starter{
	{
		method: option.MethodPBS, program: "pbs_tmrsh", homes: []string{"$PBS_EXEC/bin", "/opt/pbs/bin"},
		job: "a PBS job", prefix: "PBS_", needs: "PBS_NODEFILE", hydra: []string{"pbs", "pbsdsh"}, grants: []string{"CUDA_VISIBLE_DEVICES"},
		options: func(host string) []string { return []string{host} },
	},
	{
		method: option.MethodLSF, program: "blaunch", homes: []string{"$LSF_BINDIR"},
		job: "an LSF job", prefix: "LSB_", needs: "LSB_JOBID", hydra: []string{"lsf"}, grants: []string{"CUDA_VISIBLE_DEVICES_ORIG", "CUDA_VISIBLE_DEVICES1"},
		options: func(host string) []string { return []string{host} },
	},
	{
		method: option.MethodGridEngine, program: "qrsh", homes: []string{"$SGE_BINARY_PATH", "$SGE_ROOT/bin/$ARC"},
		job: "a Grid Engine job with a parallel environment", prefix: "PE_", needs: "PE_HOSTFILE", hydra: []string{"sge"}, grants: []string{"SGE_HGR_gpu", "SGE_HGR_GPU"},
		options: func(host string) []string { return []string{"-inherit", host} },
	},
	{
		method: option.MethodKubectl, program: "kubectl", homes: []string{"/opt/kube"}, needs: "KUBERNETES_SERVICE_HOST",
		// The MPI operator lists a pod as POD.SERVICE.NAMESPACE.svc.
		options: func(host string) []string { return []string{"exec", "-i", firstLabel(host), "--"} },
	},
}

// A native is a starter as this process finds it.
type native struct {
	starter
	path  string            // empty if the program is not installed
	hosts map[string]string // the scheduler's names, by themselves and by their first labels
}

// findNative returns the starter that a method names or, for Auto, the one whose job this is. There may be none.
func findNative(method option.Method) (*native, error) {
	for _, s := range starters {
		inJob := os.Getenv(s.needs) != ""
		switch {
		case s.method == method && !inJob && s.job != "":
			return nil, fmt.Errorf("--launcher %s works only in %s, and $%s is not set", method, s.job, s.needs)
		case s.method == method:
			n, err := s.locate()
			if n.path == "" {
				return nil, fmt.Errorf("--launcher %s needs %s; add its directory to PATH", s.method, s.program)
			}
			return n, err
		case method == option.MethodAuto && inJob:
			if n, err := s.locate(); err == nil && n.path != "" {
				return n, nil
			}
		}
	}
	return nil, nil
}

// inSchedulersJob reports whether this process runs in a batch job, even if the scheduler's programs are missing.
func inSchedulersJob() bool {
	return slices.ContainsFunc(append([]starter{srun}, starters...), func(s starter) bool { return s.prefix != "" && os.Getenv(s.needs) != "" })
}

// locate finds the starter's program and the job's hosts.
func (s starter) locate() (*native, error) {
	n := &native{starter: s, hosts: map[string]string{}}
	n.path, _ = exec.LookPath(s.program)
	for _, home := range s.homes {
		if n.path == "" {
			n.path, _ = exec.LookPath(os.ExpandEnv(home) + "/" + s.program)
		}
	}
	if s.prefix == "" {
		return n, nil
	}
	hosts, _, err := hostfile.FromEnvironment(func(name string) string {
		if !strings.HasPrefix(name, s.prefix) {
			return ""
		}
		return os.Getenv(name)
	})
	for _, h := range hosts {
		n.hosts[shortName(h.Name)] = h.Name
	}
	for _, h := range hosts {
		n.hosts[h.Name] = h.Name
	}
	return n, err
}

// nameOf returns the scheduler's name for a host, or "" if the job has no such host.
func (n *native) nameOf(host hostfile.Host) string {
	if n.prefix == "" {
		return host.Name
	}
	if name, ok := n.hosts[host.Name]; ok {
		return name
	}
	return n.hosts[shortName(host.Name)]
}

func (n *native) shell(name string) remoteShell { return n.shellAt(n.path, name) }

func (s starter) shellAt(path, host string) remoteShell {
	return remoteShell{words: append([]string{path}, s.options(host)...), isNative: true, mute: s.method == option.MethodPBS}
}

// starterNamed returns the starter that a command in place of ssh means, as "qrsh" does to mpirun.
func starterNamed(command []string) (starter, bool) {
	i := slices.IndexFunc(starters, func(s starter) bool {
		own := s.options("")
		return filepath.Base(command[0]) == s.program && !slices.ContainsFunc(command[1:], func(word string) bool { return !slices.Contains(own, word) })
	})
	if i < 0 {
		return starter{}, false
	}
	return starters[i], true
}

// askedFor returns the variable by which the site tells other launchers to use this starter, or "".
func (s starter) askedFor() string {
	for _, name := range []string{"HYDRA_LAUNCHER", "HYDRA_BOOTSTRAP", "I_MPI_HYDRA_BOOTSTRAP"} {
		if slices.Contains(s.hydra, os.Getenv(name)) {
			return name
		}
	}
	return ""
}

// grantsGPUs reports whether the job has GPUs of its own, which a login could not tell from the others.
func (s starter) grantsGPUs() bool {
	if s.method == option.MethodPBS && os.Getenv("PBS_GPUFILE") != "" {
		return false
	}
	return slices.ContainsFunc(os.Environ(), func(entry string) bool {
		return slices.ContainsFunc(s.grants, func(prefix string) bool { return strings.HasPrefix(entry, prefix) && !strings.HasSuffix(entry, "=") })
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
		if command = strings.Fields(alternative + " " + args); len(command) > 0 && isInstalled(command[0]) {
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
