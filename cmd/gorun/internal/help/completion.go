package help

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/options"
	"github.com/gorun-hpc/gorun/internal/text"
)

func allFlags(c options.Command) []flags.Flag {
	var all []flags.Flag
	for _, group := range c.Groups() {
		all = append(all, group.Flags...)
	}
	return all
}

func commandNames(commands []options.Command) string {
	return text.Join(commands, " ", func(c options.Command) string { return c.Name })
}

// words returns the values to offer for a flag, separated by spaces.
func words(f flags.Flag) string { return cmp.Or(f.Suggestions, strings.Join(f.Choices(), " ")) }

// listJobs is the command that prints what may stand for a JOB, a line for each.
const listJobs = "gorun jobs --all --format names 2>/dev/null"

// caseLabel returns a command's pattern in a shell's case statement.
func caseLabel(c options.Command) string { return cmp.Or(c.Name, "*") }

// subcommandsFirst orders the commands for a case statement, where the pattern * must come last.
func subcommandsFirst(cli *options.CLI) []options.Command {
	return append(slices.Clip(cli.Subcommands), cli.Main)
}

func writeBash(w io.Writer, cli *options.CLI) {
	fmt.Fprint(w, `_gorun() {
  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD-1]} flags words takes_job job
  if [[ $current == = ]]; then # bash makes three words of --flag=value
    current=
  elif [[ $previous == = ]]; then
    previous=${COMP_WORDS[COMP_CWORD-2]}
  fi
  case ${COMP_WORDS[1]} in
`)
	for _, c := range subcommandsFirst(cli) {
		var names []string
		fmt.Fprintf(w, "  %s)\n    case $previous in\n", caseLabel(c))
		for _, f := range allFlags(c) {
			names = append(names, "--"+f.Name)
			if words(f) != "" {
				fmt.Fprintf(w, "    --%s | -%[1]s) words='%s' ;;\n", f.Name, words(f))
			}
		}
		fmt.Fprintf(w, "    esac\n    flags='%s' takes_job=%t\n    ;;\n", strings.Join(names, " "), c.TakesJob)
	}
	fmt.Fprintf(w, `  esac
  if [[ $current == -* ]]; then
    words=$flags
  elif ((COMP_CWORD == 1)); then
    words='%s'
  elif $takes_job && [[ -z $words ]]; then # compgen would expand a name
    COMPREPLY=()
    while IFS= read -r job; do
      printf -v job %%q "$job"
      [[ $job == "$current"* ]] && COMPREPLY+=("$job")
    done < <(%s)
    return 0
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}
complete -o default -F _gorun gorun
`, commandNames(cli.Subcommands), listJobs)
}

func writeZsh(w io.Writer, cli *options.CLI) {
	escape := strings.NewReplacer("'", `'\''`, "[", `\[`, "]", `\]`, ":", `\:`).Replace
	fmt.Fprint(w, "#compdef gorun\nlocal -a flags operands\n"+
		"operands=('(-)1:program:_command_names -e' '*::arguments:_default')\ncase $words[2] in\n")
	for _, c := range subcommandsFirst(cli) {
		fmt.Fprintf(w, "%s)\n", caseLabel(c))
		if c.Name != "" {
			fmt.Fprint(w, "  shift words\n  ((CURRENT--))\n")
		}
		fmt.Fprint(w, "  flags=(\n")
		for _, f := range allFlags(c) {
			var values strings.Builder
			for placeholder := range strings.FieldsSeq(f.Value) {
				offer := " "
				if f.TakesPath() {
					offer = "_files"
				} else if words(f) != "" {
					offer = "(" + words(f) + ")"
				}
				values.WriteString(":" + escape(placeholder) + ":" + offer)
			}
			fmt.Fprintf(w, "    '*--%s[%s]%s'\n", f.Name, escape(f.Help), &values)
			if f.Short != "" {
				fmt.Fprintf(w, "    '*-%s[%s]%s'\n", f.Short, escape(f.Help), &values)
			}
		}
		fmt.Fprint(w, "  )\n")
		if c.TakesJob {
			fmt.Fprintf(w, "  operands=('1:job:{compadd -- ${(f)\"$(%s)\"}}')\n", listJobs)
		}
		if c.Name == "" {
			fmt.Fprintf(w, "  ((CURRENT == 2)) && compadd %s\n", commandNames(cli.Subcommands))
		}
		fmt.Fprint(w, "  ;;\n")
	}
	fmt.Fprint(w, "esac\n_arguments -S $flags $operands\n")
}

func writeFish(w io.Writer, cli *options.CLI) {
	escape := strings.NewReplacer(`\`, `\\`, "'", `\'`).Replace
	for _, c := range allCommands(cli) {
		when := "not __fish_seen_subcommand_from " + commandNames(cli.Subcommands)
		if c.Name != "" {
			when = "__fish_seen_subcommand_from " + c.Name
			fmt.Fprintf(w, "complete -c gorun -n __fish_is_first_arg -a %s -d '%s'\n", c.Name, escape(c.Summary))
		}
		if c.TakesJob {
			fmt.Fprintf(w, "complete -c gorun -n '%s' -f -a '(%s)'\n", when, listJobs)
		}
		for _, f := range allFlags(c) {
			fmt.Fprintf(w, "complete -c gorun -n '%s' -l %s", when, f.Name)
			if f.Short != "" {
				fmt.Fprint(w, " -s "+f.Short)
			}
			if f.TakesPath() {
				fmt.Fprint(w, " -r")
			} else if f.Value != "" {
				fmt.Fprintf(w, " -x -a '%s'", words(f))
			}
			fmt.Fprintf(w, " -d '%s'\n", escape(f.Help))
		}
	}
}
