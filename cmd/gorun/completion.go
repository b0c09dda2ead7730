package main

import (
	"fmt"
	"io"
	"strings"
)

func (c command) options() []flagSpec {
	var options []flagSpec
	for _, group := range c.documented() {
		options = append(options, group.options...)
	}
	return options
}

func commandNames() string {
	var names []string
	for _, c := range commands {
		names = append(names, c.name)
	}
	return strings.Join(names, " ")
}

// words returns the values to offer for a flag, if they are few.
func (o flagSpec) words() string {
	switch o.name {
	case "map-by":
		return "slot node socket numa l3cache hwthread"
	case "bind-to":
		return "auto none hwthread core l2cache l3cache numa socket"
	case "rank-by":
		return "slot node fill span"
	}
	return strings.Join(choicesOf(o.value), " ")
}

func (o flagSpec) takesPath() bool { return o.value == "FILE" || o.value == "DIR" || o.value == "PATH" }

// pattern is the label of a command in a shell's case statement.
func (c command) pattern() string {
	if c.name == "" {
		return "*"
	}
	return c.name
}

// subcommandsFirst suits a case statement, where the pattern * must come last.
func subcommandsFirst() []command { return append(everyCommand()[1:], runCommand) }

func writeBash(w io.Writer) {
	fmt.Fprint(w, `_gorun() {
  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD-1]} flags words
  if [[ $current == = ]]; then # bash makes three words of --flag=value
    current=
  elif [[ $previous == = ]]; then
    previous=${COMP_WORDS[COMP_CWORD-2]}
  fi
  case ${COMP_WORDS[1]} in
`)
	for _, c := range subcommandsFirst() {
		var flags []string
		fmt.Fprintf(w, "  %s)\n    case $previous in\n", c.pattern())
		for _, o := range c.options() {
			if flags = append(flags, "--"+o.name); o.words() != "" {
				fmt.Fprintf(w, "    --%s | -%[1]s) words='%s' ;;\n", o.name, o.words())
			}
		}
		fmt.Fprintf(w, "    esac\n    flags='%s'\n    ;;\n", strings.Join(flags, " "))
	}
	fmt.Fprintf(w, `  esac
  if [[ $current == -* ]]; then
    words=$flags
  elif ((COMP_CWORD == 1)); then
    words='%s'
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}
complete -o default -F _gorun gorun
`, commandNames())
}

func writeZsh(w io.Writer) {
	escape := strings.NewReplacer("'", `'\''`, "[", `\[`, "]", `\]`, ":", `\:`).Replace
	fmt.Fprint(w, "#compdef gorun\nlocal -a flags\ncase $words[2] in\n")
	for _, c := range subcommandsFirst() {
		fmt.Fprintf(w, "%s)\n", c.pattern())
		if c.name != "" {
			fmt.Fprint(w, "  shift words\n  ((CURRENT--))\n")
		}
		fmt.Fprint(w, "  flags=(\n")
		for _, o := range c.options() {
			var values strings.Builder
			for placeholder := range strings.FieldsSeq(o.value) {
				offer := " "
				if o.takesPath() {
					offer = "_files"
				} else if o.words() != "" {
					offer = "(" + o.words() + ")"
				}
				values.WriteString(":" + escape(placeholder) + ":" + offer)
			}
			fmt.Fprintf(w, "    '*--%s[%s]%s'\n", o.name, escape(o.help), &values)
			if o.short != "" {
				fmt.Fprintf(w, "    '*-%s[%s]%s'\n", o.short, escape(o.help), &values)
			}
		}
		fmt.Fprint(w, "  )\n")
		if c.name == "" {
			fmt.Fprintf(w, "  ((CURRENT == 2)) && compadd %s\n", commandNames())
		}
		fmt.Fprint(w, "  ;;\n")
	}
	fmt.Fprint(w, "esac\n_arguments -S $flags '(-)1:program:_command_names -e' '*::arguments:_default'\n")
}

func writeFish(w io.Writer) {
	escape := strings.NewReplacer(`\`, `\\`, "'", `\'`).Replace
	for _, c := range everyCommand() {
		when := "not __fish_seen_subcommand_from " + commandNames()
		if c.name != "" {
			when = "__fish_seen_subcommand_from " + c.name
			fmt.Fprintf(w, "complete -c gorun -n __fish_is_first_arg -a %s -d '%s'\n", c.name, escape(c.summary))
		}
		for _, o := range c.options() {
			fmt.Fprintf(w, "complete -c gorun -n '%s' -l %s", when, o.name)
			if o.short != "" {
				fmt.Fprint(w, " -s "+o.short)
			}
			if o.takesPath() {
				fmt.Fprint(w, " -r")
			} else if o.value != "" {
				fmt.Fprintf(w, " -x -a '%s'", o.words())
			}
			fmt.Fprintf(w, " -d '%s'\n", escape(o.help))
		}
	}
}
