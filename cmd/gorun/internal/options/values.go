package options

import (
	"cmp"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/foreign"
	"github.com/gorun-hpc/gorun/launcher"
	"github.com/gorun-hpc/gorun/mapping"
)

// values holds what flags have said. Most flags write straight to Job. The unexported fields are for flags that
// the builder must first combine with others, or that name a file to read.
type values struct {
	Job        launcher.Job
	Info       string           // if set, the text to print in place of running the command: help, help-all, version, man or a shell
	ReportPath string           // the value of --report
	Warnings   []launcher.Event // what to tell the user before the command runs
	Files      *Files

	sections  []section
	hosts     hostValues
	placement placementValues

	env             []string // the variables for every program, as NAME=VALUE
	prefix          string
	printMap, quiet bool
	appFile         string
	detach          bool

	line       foreign.Line
	translator *foreign.Translator
	mca        *foreign.MCA
	torchrun   *foreign.Torchrun
}

// A section is the part of a command line that is about one program. A ":" separates two sections.
type section struct {
	args     []string
	ranks    int
	hostfile string
	hosts    []string
	env      []string
	dir      string
}

type hostValues struct {
	defaultFile  string
	forApp       []string // the values of --host on a command line with --app
	fallback     section  // the --host or --hostfile of a weaker layer, which a scheduler's hosts override
	excludeLists []string // the values of --exclude
	noLocal      bool
	launcherExec string
	fromSlurm    bool // the job's hosts are those of a Slurm allocation
}

type placementValues struct {
	mappingFile, rankfile, topologyFile string

	perUnit int // the number of ranks for each unit, from -N, --ppn or --npersocket
	unit    mapping.MapBy
	isPPN   bool
}

func newValues() *values {
	v := &values{Job: launcher.Job{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}, translator: &foreign.Translator{}}
	v.Files = newFiles(&v.Job.Timeout)
	v.line.Spellings = map[string]bool{}
	v.mca = foreign.NewMCA(v.translator)
	v.torchrun = foreign.NewTorchrun(&v.Job, &v.env, v.translator)
	return v
}

// ownFlags returns the flags that a command does not share with others, and that saved defaults therefore cannot set.
func (v *values) ownFlags(c Command) []flags.Flag {
	if !c.Detachable {
		return c.Flags
	}
	detach := flags.Flag{Name: "detach", Short: "d", Help: "run in the background, and print the job's id", Set: flags.Bool(&v.detach)}
	return append(slices.Clip(c.Flags), detach)
}

// section returns the section that is being parsed.
func (v *values) section() *section { return &v.sections[len(v.sections)-1] }

// isSized reports whether a flag other than torchrun's has said how many ranks there are.
func (v *values) isSized() bool {
	return v.sections[0].ranks > 0 || v.placement.perUnit > 0 || v.Job.Placement.Policy.MapBy != ""
}

// isForTorchrun reports whether the line is torchrun's, given its first program.
func (v *values) isForTorchrun(program []string) bool {
	return v.torchrun.IsMeant(program, v.isSized())
}

// translateValue returns gorun's word for a flag's value, where Hydra has another.
func (v *values) translateValue(flag, value string) string {
	if flag == "launcher" && value == "fork" {
		v.line.Forks = true
		return "local"
	}
	return value
}

func (v *values) setStdin(value string) error {
	if value == "none" {
		v.Job.Stdin, v.Job.StdinRank = nil, 0
		return nil
	}
	v.Job.Stdin = os.Stdin
	if err := flags.Int(&v.Job.StdinRank, 0, mapping.MaxRanks-1)(value); err != nil {
		return errors.New("want a rank, or none")
	}
	return nil
}

func (v *values) addExclusions(list string) error {
	more, err := mapping.ParseExclusions(list)
	v.Job.Placement.Exclude = append(v.Job.Placement.Exclude, more...)
	v.hosts.excludeLists = append(v.hosts.excludeLists, list)
	return err
}

var noLocalModifier = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)[:,]nolocal\b`) })

// setMapBy also takes those of Open MPI's values that stand for other flags.
func (v *values) setMapBy(value string) error {
	const rankfile = "rankfile:file="
	if strings.HasPrefix(strings.ToLower(value), rankfile) {
		v.placement.rankfile, value, _ = strings.Cut(value[len(rankfile):], ":")
		value = ":" + value
	}
	v.line.MapBy = value
	v.hosts.noLocal = v.hosts.noLocal || noLocalModifier().MatchString(value)
	return v.Job.Placement.Policy.SetMapBy(noLocalModifier().ReplaceAllString(value, ":"))
}

// export adds NAME=VALUE to env. For NAME or PREFIX*, it adds the matching variables of gorun's own environment.
func (v *values) export(env *[]string, value string) error {
	if strings.Contains(value, "=") || value == "" {
		return flags.Assignment(env)(value)
	}
	found := slices.DeleteFunc(os.Environ(), func(entry string) bool { return !flags.NameMatches(value, variableName(entry)) })
	if len(found) == 0 {
		v.Warnings = append(v.Warnings, launcher.VariableNotSet{Name: value})
	}
	*env = append(*env, found...)
	return nil
}

// exportOnly passes on the named variables, and none of the rest of the environment.
func (v *values) exportOnly(value string) error {
	var names []string
	err := flags.Names(&names)(value)
	for _, name := range names {
		err = cmp.Or(err, v.export(&v.env, name))
	}
	v.Job.NoForwardEnv = true
	return err
}

// variableName returns the NAME of NAME=VALUE.
func variableName(entry string) string {
	name, _, _ := strings.Cut(entry, "=")
	return name
}

// loadPins reads the mapping file or the rankfile, unless that has been done.
func (v *values) loadPins() (err error) {
	path, parse := v.placement.mappingFile, mapping.ParseFile
	switch {
	case path != "" && v.placement.rankfile != "":
		return errors.New("--mapping and --rankfile both pin ranks; give one")
	case v.placement.rankfile != "":
		path, parse = v.placement.rankfile, mapping.ParseRankfile
	}
	if path == "" || v.Job.Placement.File != nil {
		return nil
	}
	v.Job.Placement.File, err = load(v.Files, path, func(path string) (*mapping.File, error) {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		return parse(file, path)
	})
	return err
}
