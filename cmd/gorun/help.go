package main

import (
	"bufio"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
)

// version is set when a release is built.
var version string

const tagline = "run a parallel job on a cluster, with a GPU for each rank"

// infoOptions are the flags that print a text in place of running the command.
func (c command) infoOptions(inv *invocation) []flagSpec {
	show := func(name string) func(string) error {
		return func(string) error { inv.info = name; return nil }
	}
	options := []flagSpec{
		{name: "help", short: "h", help: "print the everyday flags", set: show("help")},
		{name: "help-all", help: "print every flag, with its other spellings", set: show("help-all")},
	}
	if c.name == "" {
		options = append(options,
			flagSpec{name: "version", short: "V", help: "print the version", set: show("version")},
			flagSpec{name: "generate", value: "man|bash|zsh|fish", help: "print the manual page, or a shell's completions", set: text(&inv.info)})
	}
	return options
}

func (c command) writeInfo(w io.Writer, what string) error {
	out := bufio.NewWriter(w)
	switch what {
	case "help", "help-all":
		c.writeHelp(out, what == "help-all")
	case "version":
		fmt.Fprintf(out, "gorun %s (%s, %s/%s)\n", versionName(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
	case "man":
		writeManual(out)
	case "bash":
		writeBash(out)
	case "zsh":
		writeZsh(out)
	case "fish":
		writeFish(out)
	}
	return out.Flush()
}

func versionName() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok {
		return info.Main.Version
	}
	return version
}

func (c command) usage() string {
	return strings.Join(strings.Fields("gorun "+c.name+" [flags] "+c.operands), " ")
}

// documented returns a command's flags under their headings.
func (c command) documented() []flagGroup {
	p := c.newParser()
	groups := slices.Concat([]flagGroup{{title: "Flags", options: p.own}}, p.groups,
		[]flagGroup{{title: "About gorun", options: c.infoOptions(p.inv)}})
	return slices.DeleteFunc(groups, func(g flagGroup) bool { return len(g.options) == 0 })
}

func (c command) writeHelp(w io.Writer, all bool) {
	fmt.Fprintln(w, "usage: "+c.usage())
	if c.name == "" {
		for _, sub := range commands {
			fmt.Fprintf(w, "       %-21s%s\n", "gorun "+sub.name, sub.summary)
		}
	} else {
		fmt.Fprintln(w, strings.ToUpper(c.summary[:1])+c.summary[1:]+".")
	}
	more := 0
	for _, group := range c.documented() {
		titled := false
		for _, o := range group.options {
			if !o.common && !all {
				more++
				continue
			}
			if !titled {
				fmt.Fprintln(w, group.title+":")
				titled = true
			}
			o.writeHelp(w, all)
		}
	}
	if !all && c.shared != 0 {
		fmt.Fprintf(w, "%d more flags, mpirun's and torchrun's among them: --help-all\n", more)
	}
}

func (o flagSpec) synopsis() string {
	synopsis := "--" + o.name
	if o.short != "" {
		synopsis = "-" + o.short + ", " + synopsis
	}
	return strings.TrimSpace(synopsis + " " + o.value)
}

func (o flagSpec) writeHelp(w io.Writer, aliases bool) {
	const width = 26
	synopsis := o.synopsis()
	if len(synopsis) >= width {
		fmt.Fprintln(w, "  "+synopsis)
		synopsis = ""
	}
	fmt.Fprintf(w, "  %-*s%s\n", width, synopsis, o.help)
	if aliases && len(o.aliases) > 0 {
		fmt.Fprintf(w, "  %-*salso --%s\n", width, "", strings.Join(o.aliases, ", --"))
	}
}
