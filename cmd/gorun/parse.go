package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// parser reads one command's arguments.
type parser struct {
	flags   *pflag.FlagSet
	inv     *invocation
	act     action
	groups  []optionGroup
	own     []option          // the flags that are not shared
	aliases map[string]string // to the flag's name
	jobWide map[string]string // the values that earlier programs gave to flags that hold for all
}

func (c command) newParser() *parser {
	p := &parser{
		flags: pflag.NewFlagSet(c.name, pflag.ContinueOnError), inv: newInvocation(),
		aliases: map[string]string{}, jobWide: map[string]string{},
	}
	p.flags.SetOutput(io.Discard)
	p.flags.SortFlags = false
	p.inv.flags, p.act = p.flags, c.setup(p.flags)
	p.flags.VisitAll(func(f *pflag.Flag) { p.own = append(p.own, optionOf(f)) })
	for _, group := range p.inv.optionGroups() {
		if c.shared&group.scope == 0 {
			continue
		}
		// A command's own flag replaces a shared one of the same name.
		group.options = slices.DeleteFunc(group.options, func(o option) bool { return p.flags.Lookup(o.name) != nil })
		p.groups = append(p.groups, group)
		for _, o := range group.options {
			p.define(o)
		}
	}
	for _, o := range c.infoOptions(p.inv) {
		p.define(o)
	}
	return p
}

func optionOf(f *pflag.Flag) option {
	placeholder, help := pflag.UnquoteUsage(f)
	return option{name: f.Name, short: f.Shorthand, value: placeholder, help: help, common: true}
}

func (p *parser) define(o option) {
	set := o.set
	if !o.perProgram {
		set = func(value string) error {
			if earlier, given := p.jobWide[o.name]; given && earlier != value {
				return fmt.Errorf("it holds for the whole job, and an earlier program has %q", earlier)
			}
			return o.set(value)
		}
	}
	f := p.flags.VarPF(&flagValue{placeholder: o.value, set: set}, o.name, o.short, o.help)
	if o.value == "" {
		f.NoOptDefVal = "true"
	}
	for _, alias := range o.aliases {
		p.aliases[alias] = o.name
	}
}

// parse reads a command line, and the files that it names. The invocation is never nil.
func (c command) parse(args []string) (*invocation, action, error) {
	p := c.newParser()
	for more := true; more; {
		p.inv.sections = append(p.inv.sections, section{})
		rest, err := p.parseFlags(args)
		if err != nil {
			return p.inv, nil, err
		}
		if p.inv.info != "" {
			return p.inv, func(context.Context, *invocation) error { return c.writeInfo(os.Stdout, p.inv.info) }, nil
		}
		p.inv.section().args, args, more = cutProgram(rest)
	}
	return p.inv, p.act, p.inv.finish(c.shared)
}

// cutProgram splits off one program and its arguments, which end at a ":" unless a "--" comes first.
func cutProgram(args []string) (program, rest []string, more bool) {
	if len(args) > 0 && args[0] == "--" {
		return args[1:], nil, false
	}
	if i := slices.IndexFunc(args, func(arg string) bool { return arg == ":" || arg == "--" }); i >= 0 && args[i] == ":" {
		return args[:i], args[i+1:], true
	}
	return args, nil, false
}

// parseFlags reads the flags before a program. Each is first rewritten as --name=value,
// because pflag alone would read mpirun's "-np 4" as "-n p".
func (p *parser) parseFlags(args []string) ([]string, error) {
	for len(args) > 0 && strings.HasPrefix(args[0], "-") && args[0] != "--" && p.inv.info == "" {
		f, typed, words, err := p.lookUp(args[0])
		if err != nil {
			return nil, err
		}
		args = args[1:]
		for !complete(f, words) {
			if len(args) == 0 {
				return nil, fmt.Errorf("%s needs a value: %s", typed, optionOf(f).value)
			}
			words, args = append(words, args[0]), args[1:]
		}
		err = p.flags.Parse([]string{strings.Join(append([]string{"--" + f.Name}, words...), "=")})
		if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
			return nil, fmt.Errorf("%s %.80q: %w", typed, invalid.GetValue(), invalid.Unwrap())
		} else if err != nil {
			return nil, err
		}
	}
	p.flags.Visit(func(f *pflag.Flag) { p.jobWide[f.Name] = f.Value.String() })
	return args, nil
}

// complete reports whether words are all that a flag takes. A name and a value may come as one word or two.
func complete(f *pflag.Flag, words []string) bool {
	if strings.Contains(f.Value.Type(), " ") {
		return len(words) == 2 || (len(words) == 1 && strings.Contains(words[0], "="))
	}
	return f.NoOptDefVal != "" || len(words) == 1
}

// lookUp finds the flag in an argument, with one dash or two, and any value that is attached to it.
func (p *parser) lookUp(arg string) (f *pflag.Flag, typed string, attached []string, err error) {
	typed, value, hasValue := strings.Cut(arg, "=")
	if hasValue {
		attached = []string{value}
	}
	name := strings.TrimPrefix(typed[1:], "-")
	if f = p.find(name); f != nil {
		return f, typed, attached, nil
	}
	// -n4, -Ha,b and -xNAME are clear, but mpirun's -xterm must not become "-x term".
	if len(typed) > 2 && (typed[1] == 'H' || typed[2] < 'a' || typed[2] > 'z') {
		if f = p.find(typed[1:2]); f != nil && f.NoOptDefVal == "" {
			return f, arg[:2], []string{arg[2:]}, nil
		}
	}
	return nil, typed, nil, p.unknownFlag(typed, name)
}

func (p *parser) find(name string) *pflag.Flag {
	if len(name) == 1 {
		return p.flags.ShorthandLookup(name)
	}
	if canonical, ok := p.aliases[name]; ok {
		name = canonical
	}
	return p.flags.Lookup(name)
}
