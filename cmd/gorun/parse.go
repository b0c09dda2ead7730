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
	groups  []flagGroup
	own     []flagSpec        // the flags that are not shared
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
	for _, group := range p.inv.flagGroups() {
		if c.shared&group.scope == 0 {
			continue
		}
		// A command's own flag replaces a shared one of the same name.
		group.options = slices.DeleteFunc(group.options, func(o flagSpec) bool { return p.flags.Lookup(o.name) != nil })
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

func optionOf(f *pflag.Flag) flagSpec {
	placeholder, help := pflag.UnquoteUsage(f)
	return flagSpec{name: f.Name, short: f.Shorthand, value: placeholder, help: help, common: true}
}

func (p *parser) define(o flagSpec) {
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
	p.inv.args = args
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
	if p.inv.appFile != "" {
		if err := p.parseAppFile(); err != nil {
			return p.inv, nil, err
		}
	}
	clear(p.jobWide) // only flags can disagree between programs
	typedExclusions := len(p.inv.job.Placement.Exclude)
	if err := p.fillIn(); err != nil {
		return p.inv, nil, err
	}
	act := func(ctx context.Context, inv *invocation) error {
		for _, line := range inv.remarks() {
			warn("%s", line)
		}
		return p.act(ctx, inv)
	}
	return p.inv, act, p.inv.finish(c.shared, typedExclusions)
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
		var err error
		if args, err = p.parseFlag(args[0], args[1:]); err != nil {
			return nil, err
		}
	}
	p.flags.Visit(func(f *pflag.Flag) { p.jobWide[f.Name] = f.Value.String() })
	return args, nil
}

// parseFlag reads one flag, and returns the arguments after its values.
func (p *parser) parseFlag(arg string, args []string) ([]string, error) {
	f, typed, words := p.lookUp(arg)
	if f == nil {
		return p.parseForeignFlag(typed, words, args)
	}
	for !complete(f, words) {
		if len(args) == 0 {
			return nil, fmt.Errorf("%s needs a value: %s", typed, optionOf(f).value)
		}
		words, args = append(words, args[0]), args[1:]
	}
	p.inv.spellings[typed] = true
	if len(words) > 0 {
		words[0] = p.inv.ownValue(f.Name, words[0])
	}
	return args, p.set(f.Name, words, typed)
}

// ownValue returns gorun's word for a flag's value, where Hydra has another.
func (inv *invocation) ownValue(flag, value string) string {
	if flag == "launcher" && value == "fork" {
		inv.forks = true
		return "local"
	}
	return value
}

func (p *parser) set(name string, words []string, typed string) error {
	err := p.flags.Parse([]string{strings.Join(append([]string{"--" + name}, words...), "=")})
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		return fmt.Errorf("%s %.80q: %w", typed, invalid.GetValue(), invalid.Unwrap())
	}
	return err
}

// parseForeignFlag gives a flag that is not gorun's its fate, and returns the arguments after its values.
func (p *parser) parseForeignFlag(typed string, words, args []string) ([]string, error) {
	name := strings.TrimPrefix(typed[1:], "-")
	count, known := foreignFlags.arity(name)
	if !known || len(p.groups) == 0 {
		return nil, p.unknownFlag(typed, name)
	}
	taken := min(max(count-len(words), 0), len(args))
	words, args = append(words, args[:taken]...), args[taken:]
	values := []string{strings.Join(words, "=")}
	if slices.Contains(listFlags, name) {
		values = strings.Split(values[0], ",")
	}
	for _, value := range values {
		f, rest, _ := foreignFlags.find(name, value)
		switch {
		case f.refusal != "":
			return nil, fmt.Errorf("%s is not supported; %s", strings.TrimSpace(typed+" "+value), f.refusal)
		case len(words) != count:
			return nil, fmt.Errorf("%s takes %s", typed, []string{"no value", "a value", "a name and a value"}[count])
		case f.warning != "":
			p.inv.ignore(typed, f.warning)
		}
		for _, s := range f.settings(rest, typed) {
			if p.find(s.name) == nil {
				return nil, fmt.Errorf("%s is not a flag of \"gorun %s\"", typed, p.flags.Name())
			}
			if err := p.set(s.name, []string{s.value}, typed); err != nil {
				return nil, err
			}
		}
	}
	return args, nil
}

// complete reports whether words are all that a flag takes. A name and a value may come as one word or two.
func complete(f *pflag.Flag, words []string) bool {
	if strings.Contains(f.Value.Type(), " ") {
		return len(words) == 2 || (len(words) == 1 && strings.Contains(words[0], "="))
	}
	return f.NoOptDefVal != "" || len(words) == 1
}

// lookUp finds the flag in an argument, with one dash or two, and any value that is attached to it. f is nil if gorun has none such.
func (p *parser) lookUp(arg string) (f *pflag.Flag, typed string, attached []string) {
	typed, value, hasValue := strings.Cut(arg, "=")
	if hasValue {
		attached = []string{value}
	}
	name := strings.TrimPrefix(typed[1:], "-")
	if f = p.find(name); f != nil {
		return f, typed, attached
	}
	// -n4, -Ha,b and -xNAME are clear, but mpirun's -xterm must not become "-x term".
	if len(typed) > 2 && (typed[1] == 'H' || typed[2] < 'a' || typed[2] > 'z') {
		if f = p.find(typed[1:2]); f != nil && f.NoOptDefVal == "" {
			return f, arg[:2], []string{arg[2:]}
		}
	}
	return nil, typed, attached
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
