package foreign

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// MCAPrefix turns an MCA key into the name of its variable.
const MCAPrefix = "OMPI_MCA_"

// exportKey stands in place of a key for the "-x" lines of a parameter file.
const exportKey = "-x"

// MCA holds Open MPI's parameters, as KEY=VALUE. Later entries win.
type MCA struct {
	// Given holds the values of --mca, from the command line and from saved defaults.
	Given []string

	fromFiles  []string
	translator *Translator
}

// NewMCA returns an MCA that skips the keys which translator ignores.
func NewMCA(translator *Translator) *MCA { return &MCA{translator: translator} }

// MCASources holds parameters by where they came from, the strongest source first. Each setting's Name is a key.
type MCASources struct {
	Typed, Variables, Files []flags.Setting
	Saved                   [][]flags.Setting // one list for each file of saved defaults
}

// Gather collects the parameters from all sources, less those that are overridden or ignored.
// saved holds the settings of each file of saved defaults. readFile must return "" for a missing file.
func (m *MCA) Gather(saved [][]flags.Setting, readFile func(path string) (string, error)) (MCASources, error) {
	var sources MCASources
	for _, entry := range m.Given {
		sources.Typed = append(sources.Typed, parameter(entry, "-mca "))
	}
	if !inOuterJob() {
		for _, entry := range os.Environ() {
			name, value, _ := strings.Cut(entry, "=")
			if key, isMCA := cutMCAPrefix(name); isMCA && value != "" {
				sources.Variables = append(sources.Variables, flags.Setting{Name: key, Value: value, Origin: "$" + name})
			}
		}
		var err error
		if sources.Files, err = readMCAFiles(assignments(sources.Variables, sources.Typed), readFile); err != nil {
			return sources, err
		}
	}

	seen := map[string]bool{}
	effective := func(source []flags.Setting) (kept []flags.Setting) {
		for _, p := range slices.Backward(source) {
			if !seen[p.Name] && !m.translator.ignores(p.Name) {
				kept = append(kept, p)
			}
			seen[p.Name] = p.Name != exportKey
		}
		slices.Reverse(kept)
		return kept
	}
	sources.Typed = effective(sources.Typed)
	sources.Variables = effective(sources.Variables)
	sources.Files = effective(sources.Files)
	for _, file := range saved {
		var parameters []flags.Setting
		for _, s := range file {
			if s.Name == "mca" {
				parameters = append(parameters, parameter(s.Value, s.Origin+": "))
			}
		}
		sources.Saved = append(sources.Saved, effective(parameters))
	}
	m.fromFiles = assignments(sources.Files)
	return sources, nil
}

// Exports returns the --export settings that stand for mca_base_env_list, and for a file's "-x" lines.
func (s MCASources) Exports() []flags.Setting {
	all := slices.Concat(slices.Concat(s.Saved...), s.Files, s.Variables, s.Typed)
	delimiter := cmp.Or(flags.LastValue(assignments(all), "mca_base_env_list_delimiter"), ";")
	var exports []flags.Setting
	for _, p := range all {
		var items []string
		switch p.Name {
		case "mca_base_env_list":
			items = strings.Split(p.Value, delimiter)
		case exportKey:
			items = []string{p.Value}
		}
		for _, item := range items {
			if item != "" {
				exports = append(exports, flags.Setting{Name: "export", Value: item, Origin: p.Origin, ForeignName: p.Name})
			}
		}
	}
	return exports
}

// Apply sets a job's default slots and network interfaces, once its hosts are known. It returns the command that
// the parameters name in place of ssh, or nil.
func (m *MCA) Apply(job *launcher.Job, scheduler hostfile.Scheduler, hasHosts bool) (remoteShell []string, err error) {
	inherited := slices.Clone(m.fromFiles)
	for _, entry := range os.Environ() {
		if parameter, ok := cutMCAPrefix(entry); ok && (!inOuterJob() || scheduler == hostfile.MPIOperator) {
			inherited = append(inherited, parameter)
		}
	}
	all := slices.DeleteFunc(slices.Concat(inherited, m.Given), func(parameter string) bool {
		key, _, _ := strings.Cut(parameter, "=")
		return m.translator.ignores(key)
	})
	for _, key := range []string{"orte_set_default_slots", "prte_set_default_slots"} {
		if err := setDefaultSlots(job.Placement.Hosts, key, flags.LastValue(all, key)); err != nil && !m.translator.PlacesNoRanks {
			return nil, err
		}
	}

	obeyed := m.Given
	if scheduler == hostfile.MPIOperator { // the operator says in the environment how to reach its workers
		obeyed = all
	} else {
		for _, key := range []string{"oob_tcp_if_include", "oob_tcp_if_exclude", "prte_if_include", "prte_if_exclude"} {
			if flags.LastValue(inherited, key) != "" && len(job.Interfaces) == 0 {
				setting := flags.Setting{Origin: "the inherited MCA key " + key}
				m.translator.forLogins = append(m.translator.forLogins, objection{setting, warn("--iface chooses the ranks' network")})
			}
		}
	}
	if len(job.Interfaces) == 0 {
		job.Interfaces = Interfaces(obeyed)
	}

	// An inherited remote shell does not count under another --launcher, or under a scheduler, whose program gorun finds itself.
	mayUseOpenSSH := slices.Contains([]option.Method{"", option.MethodAuto, option.MethodOpenSSH}, job.Method)
	if hasHosts && mayUseOpenSSH && ownScheduler() == "" {
		obeyed = all
	}
	return RemoteShell(obeyed), nil
}

// ownScheduler returns the scheduler in whose job gorun runs, even if the user has listed the hosts, or "".
func ownScheduler() hostfile.Scheduler {
	_, scheduler, _ := hostfile.FromEnvironment(os.Getenv)
	return scheduler
}

// schedulerComponents holds Open MPI's name for each scheduler.
var schedulerComponents = map[hostfile.Scheduler]string{
	hostfile.Slurm: "slurm", hostfile.PBS: "tm", hostfile.LSF: "lsf", hostfile.GridEngine: "gridengine",
}

// isForAnotherScheduler reports whether a parameter would matter only in a job of a scheduler that did not start gorun.
// Sites set such parameters for every login.
func isForAnotherScheduler(p flags.Setting) bool {
	excluded, excludes := strings.CutPrefix(p.Value, "^")
	var concerned []string
	switch {
	case strings.HasPrefix(p.Name, "plm_slurm_") || strings.HasPrefix(p.Name, "ras_slurm_"):
		concerned = []string{"slurm"}
	case p.Name == "ras" && excludes:
		concerned = strings.Split(strings.ReplaceAll(excluded, "pbs", "tm"), ",") // Open MPI 5 says pbs
	default:
		return false
	}
	return !slices.Contains(concerned, schedulerComponents[ownScheduler()])
}

// excludesUnusedMappers reports whether a parameter only rules out mappers of Open MPI's that gorun does not imitate anyway.
func excludesUnusedMappers(p flags.Setting) bool {
	excluded, excludes := strings.CutPrefix(p.Value, "^")
	isUsed := func(mapper string) bool { return mapper == "round_robin" || mapper == "ppr" || mapper == "rank_file" }
	return p.Name == "rmaps" && excludes && !slices.ContainsFunc(strings.Split(excluded, ","), isUsed)
}

// setDefaultSlots obeys Open MPI's key for the slots of hosts that a hostfile names without a count.
func setDefaultSlots(hosts []hostfile.Host, key, value string) error {
	if value == "" || value == "cores" { // "cores" is Open MPI's own default
		return nil
	}
	slots, _ := strconv.Atoi(value)
	for i, h := range hosts {
		if h.Slots != 0 {
			continue
		}
		if slots < 1 || slots > hostfile.MaxSlots {
			return fmt.Errorf("the MCA key %s %.80q: want a number from 1 to %d, or use --use-hwthread-cpus or --map-by ppr%s",
				key, value, hostfile.MaxSlots, IgnoreAdvice(key))
		}
		hosts[i].Slots = slots
	}
	return nil
}

// RemoteShell returns the command that MCA parameters name in place of plain ssh, or nil.
func RemoteShell(parameters []string) []string {
	// The value lists alternatives, as in "ssh : rsh".
	client, _, _ := strings.Cut(flags.LastValue(parameters, "plm_rsh_agent", "plm_ssh_agent", "orte_rsh_agent"), ":")
	args := flags.LastValue(parameters, "plm_rsh_args", "plm_ssh_args")
	command := strings.Fields(cmp.Or(strings.TrimSpace(client), "ssh") + " " + args)
	if slices.Equal(command, []string{"ssh"}) {
		return nil
	}
	return command
}

// Interfaces returns the values of --iface that MCA parameters stand for.
func Interfaces(parameters []string) []string {
	included := cmp.Or(flags.LastValue(parameters, "btl_tcp_if_include"), flags.LastValue(parameters, "oob_tcp_if_include", "prte_if_include"))
	if included != "" {
		return strings.Split(included, ",")
	}
	if excluded := flags.LastValue(parameters, "btl_tcp_if_exclude", "oob_tcp_if_exclude", "prte_if_exclude"); excluded != "" {
		return strings.Split("^"+strings.ReplaceAll(excluded, ",", ",^"), ",")
	}
	return nil
}

func cutMCAPrefix(variable string) (key string, found bool) {
	if key, found := strings.CutPrefix(variable, MCAPrefix); found {
		return key, true
	}
	return strings.CutPrefix(variable, "PRTE_MCA_")
}

// inOuterJob reports whether a rank started gorun. The MCA variables then belong to that rank's job, and not to this one.
func inOuterJob() bool { return os.Getenv("OMPI_COMM_WORLD_RANK") != "" }

// parameter turns KEY=VALUE into a setting.
func parameter(entry, originPrefix string) flags.Setting {
	key, value, _ := strings.Cut(entry, "=")
	return flags.Setting{Name: key, Value: value, Origin: originPrefix + key}
}

// assignments turns settings into KEY=VALUE.
func assignments(sources ...[]flags.Setting) []string {
	var entries []string
	for _, p := range slices.Concat(sources...) {
		entries = append(entries, p.Name+"="+p.Value)
	}
	return entries
}
