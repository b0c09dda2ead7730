package main

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher"
	"github.com/gorun-hpc/gorun/launcher/option"
)

const mcaPrefix = "OMPI_MCA_"

func cutMCAPrefix(variable string) (key string, found bool) {
	if key, found = strings.CutPrefix(variable, mcaPrefix); found {
		return key, true
	}
	return strings.CutPrefix(variable, "PRTE_MCA_")
}

// inOuterJob reports whether a rank started gorun. The MCA variables are then that job's, and not for this launcher.
func inOuterJob() bool { return os.Getenv("OMPI_COMM_WORLD_RANK") != "" }

// mcaSources holds MCA parameters by where they came from, the strongest source first. A setting's name is the key.
type mcaSources struct {
	typed, variables, files []setting
	saved                   [][]setting // by file of saved defaults
}

// mcaSources gathers the parameters. It leaves out those that are overridden, or that gorun is told to ignore.
func (inv *invocation) mcaSources(saved [][]setting) (mcaSources, error) {
	sources := mcaSources{typed: mcaParameters(inv.mca, "-mca "), saved: saved}
	if !inOuterJob() {
		for _, entry := range os.Environ() {
			name, value, _ := strings.Cut(entry, "=")
			if key, isMCA := cutMCAPrefix(name); isMCA && value != "" {
				sources.variables = append(sources.variables, setting{name: key, value: value, origin: "$" + name})
			}
		}
		var err error
		if sources.files, err = inv.readMCAFiles(assignments(sources.variables, sources.typed)); err != nil {
			return sources, err
		}
	}
	seen := map[string]bool{}
	counting := func(source []setting) (kept []setting) {
		for _, p := range slices.Backward(source) {
			if !seen[p.name] && !inv.ignores(p.name) {
				kept = append(kept, p)
			}
			seen[p.name] = p.name != "-x"
		}
		slices.Reverse(kept)
		return kept
	}
	sources.typed, sources.variables, sources.files = counting(sources.typed), counting(sources.variables), counting(sources.files)
	for i := range sources.saved {
		sources.saved[i] = counting(sources.saved[i])
	}
	inv.fileMCA = assignments(sources.files)
	return sources, nil
}

// exports returns the -x flags that obey mca_base_env_list, and a file's "-x" lines.
func (m mcaSources) exports() []setting {
	all := slices.Concat(slices.Concat(m.saved...), m.files, m.variables, m.typed)
	delimiter := cmp.Or(lastValue(assignments(all), "mca_base_env_list_delimiter"), ";")
	var exports []setting
	for _, p := range all {
		var items []string
		switch p.name {
		case "mca_base_env_list":
			items = strings.Split(p.value, delimiter)
		case "-x":
			items = []string{p.value}
		}
		for _, item := range items {
			if item != "" {
				exports = append(exports, setting{name: "export", value: item, origin: p.origin, foreign: p.name})
			}
		}
	}
	return exports
}

// mcaParameters takes them as KEY=VALUE.
func mcaParameters(entries []string, originPrefix string) []setting {
	var parameters []setting
	for _, entry := range entries {
		key, value, _ := strings.Cut(entry, "=")
		parameters = append(parameters, setting{name: key, value: value, origin: originPrefix + key})
	}
	return parameters
}

// assignments is the reverse of mcaParameters.
func assignments(sources ...[]setting) []string {
	var entries []string
	for _, p := range slices.Concat(sources...) {
		entries = append(entries, p.name+"="+p.value)
	}
	return entries
}

// applyMCA acts on the MCA parameters that do not stand for one flag each.
func (inv *invocation) applyMCA(scheduler hostfile.Scheduler) error {
	job, parameters := &inv.job, inv.mca
	inherited := slices.Clone(inv.fileMCA)
	for _, entry := range os.Environ() {
		if parameter, ok := cutMCAPrefix(entry); ok && (!inOuterJob() || scheduler == hostfile.MPIOperator) {
			inherited = append(inherited, parameter)
		}
	}
	all := slices.DeleteFunc(slices.Concat(inherited, parameters), func(parameter string) bool {
		key, _, _ := strings.Cut(parameter, "=")
		return inv.ignores(key)
	})
	for _, key := range []string{"orte_set_default_slots", "prte_set_default_slots"} {
		if err := inv.setDefaultSlots(key, lastValue(all, key)); err != nil {
			return err
		}
	}
	if scheduler == hostfile.MPIOperator { // it says in the environment how to reach its workers
		parameters = all
	} else {
		for _, key := range []string{"oob_tcp_if_include", "oob_tcp_if_exclude", "prte_if_include", "prte_if_exclude"} {
			if lastValue(inherited, key) != "" && len(job.Interfaces) == 0 {
				inv.ignore("the inherited MCA key "+key, "--iface chooses the ranks' network")
			}
		}
	}
	if len(job.Interfaces) == 0 {
		job.Interfaces = mcaInterfaces(parameters)
	}

	// An inherited remote shell yields to --launcher, and to a scheduler, whose own program gorun finds by itself.
	if scheduler == "" && len(inv.listedHosts()) > 0 && slices.Contains([]option.Method{"", launcher.MethodAuto, launcher.MethodOpenSSH}, job.Method) {
		parameters = all
	}
	command := mcaRemoteShell(parameters)
	if inv.launcherExec != "" {
		if command = strings.Fields(inv.launcherExec); job.Method == launcher.MethodSSH { // Hydra's word for the system's client
			job.Method = launcher.MethodOpenSSH
		}
	}
	switch {
	case command == nil:
	case job.Method == launcher.MethodLocal, job.Method == launcher.MethodSlurm:
		if inv.launcherExec != "" {
			inv.ignore("--launcher-exec", "it stands in for ssh, which --launcher "+string(job.Method)+" does not use")
		}
	case job.Method == launcher.MethodSSH:
		return errors.New("the built-in client of --launcher ssh cannot take -mca's ssh agent or arguments; use --launcher openssh")
	default:
		job.SSHCommand = command
	}
	return nil
}

// mcaRemoteShell returns what parameters name in place of plain ssh, or nil.
func mcaRemoteShell(parameters []string) []string {
	// The value lists alternatives, as in "ssh : rsh".
	client, _, _ := strings.Cut(lastValue(parameters, "plm_rsh_agent", "plm_ssh_agent", "orte_rsh_agent"), ":")
	command := strings.Fields(cmp.Or(strings.TrimSpace(client), "ssh") + " " + lastValue(parameters, "plm_rsh_args", "plm_ssh_args"))
	if slices.Equal(command, []string{"ssh"}) {
		return nil
	}
	return command
}

func mcaInterfaces(parameters []string) []string {
	for _, keys := range [][]string{{"btl_tcp_if_include"}, {"oob_tcp_if_include", "prte_if_include"}} {
		if included := lastValue(parameters, keys...); included != "" {
			return strings.Split(included, ",")
		}
	}
	if excluded := lastValue(parameters, "btl_tcp_if_exclude", "oob_tcp_if_exclude", "prte_if_exclude"); excluded != "" {
		return strings.Split("^"+strings.ReplaceAll(excluded, ",", ",^"), ",")
	}
	return nil
}
