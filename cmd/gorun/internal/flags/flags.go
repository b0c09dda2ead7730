// Package flags defines what a flag is, and how its value is parsed. It lists no flags itself: the shared ones are in
// package options, torchrun's are in package foreign, and a subcommand's own are in its file. Start reading at [Flag].
package flags

import (
	"errors"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// A Flag is one row of a table of flags. The parser, saved defaults, help, the manual page and completions all follow it.
type Flag struct {
	Name    string
	Short   string
	Aliases []string
	Value   string // a placeholder such as "FILE", or the choices as in "own|node"; empty for a switch
	Help    string
	Set     Setter

	Common      bool   // --help shows it, and not only --help-all
	Suggestions string // values that shells offer, separated by spaces, if Value lists no choices
	Secret      bool   // its value is NAME=VALUE, of which messages may show only the name

	PerProgram  bool   // a job's programs may give it different values
	Repeatable  bool   // a file of saved defaults may give it a list of values
	Accumulates bool   // like Repeatable, and the values of all layers count, not only those of the strongest
	Exclusive   string // names a set of flags: giving one of them overrides the others in weaker layers
}

// A Group is a list of flags under a heading.
type Group struct {
	Title string
	Flags []Flag
}

// A Setting is a value for a flag that comes from somewhere else than that flag, such as a file or a variable.
type Setting struct {
	Name, Value string
	Origin      string // where it comes from, for messages
	ForeignName string // the MCA key or other launcher's variable from which it was translated, if any
}

// Choices returns the only values that the flag takes, or nil. A placeholder with capitals, as in "RANK|none", allows others.
func (f Flag) Choices() []string {
	if !strings.Contains(f.Value, "|") || f.Value != strings.ToLower(f.Value) {
		return nil
	}
	return strings.Split(f.Value, "|")
}

// IsSwitch reports whether the flag needs no value.
func (f Flag) IsSwitch() bool { return f.Value == "" }

// TakesPair reports whether the flag takes a name and a value, as -genv does.
func (f Flag) TakesPair() bool { return strings.Contains(f.Value, " ") }

// TakesPath reports whether the flag's value names a file or a directory.
func (f Flag) TakesPath() bool { return f.Value == "FILE" || f.Value == "DIR" || f.Value == "PATH" }

// Apply checks a value against the flag's choices, and stores it.
func (f Flag) Apply(value string) error {
	if choices := f.Choices(); choices != nil && !slices.Contains(choices, value) {
		return errors.New("want one of " + strings.Join(choices, ", "))
	}
	return f.Set(value)
}

// A Set holds one command's flags, and remembers which of them the command line gave.
type Set struct {
	flags   *pflag.FlagSet
	aliases map[string]string // maps an alias to the flag's name
}

// NewSet returns a Set with no flags.
func NewSet() *Set {
	s := &Set{flags: pflag.NewFlagSet("", pflag.ContinueOnError), aliases: map[string]string{}}
	s.flags.SortFlags = false
	return s
}

// Add adds a flag. It panics if the name is taken.
func (s *Set) Add(f Flag) {
	s.flags.VarP(&flagValue{flag: f}, f.Name, f.Short, f.Help)
	for _, alias := range f.Aliases {
		s.aliases[alias] = f.Name
	}
}

// Find returns the flag with this name, alias or letter, or nil.
func (s *Set) Find(name string) *Flag {
	found := s.flags.Lookup(name)
	if len(name) == 1 {
		found = s.flags.ShorthandLookup(name)
	} else if canonical, ok := s.aliases[name]; ok {
		found = s.flags.Lookup(canonical)
	}
	if found == nil {
		return nil
	}
	return &found.Value.(*flagValue).flag
}

// Names returns all aliases and long names.
func (s *Set) Names() []string {
	names := slices.Sorted(maps.Keys(s.aliases))
	s.flags.VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	return names
}

// Give applies a value from the command line to the flag with this long name.
func (s *Set) Give(name, value string) error {
	err := s.flags.Set(name, value)
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		return invalid.Unwrap()
	}
	return err
}

// WasGiven reports whether the command line gave the flag with this long name.
func (s *Set) WasGiven(name string) bool { return s.flags.Changed(name) }

// Given yields the name and the last value of each flag that the command line gave, in order.
func (s *Set) Given() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		more := true
		s.flags.Visit(func(f *pflag.Flag) { more = more && yield(f.Name, f.Value.String()) })
	}
}

// flagValue makes a Flag a pflag.Value.
type flagValue struct {
	flag Flag
	last string
}

func (v *flagValue) Type() string   { return v.flag.Value }
func (v *flagValue) String() string { return v.last }

func (v *flagValue) Set(value string) error {
	v.last = value
	return v.flag.Apply(value)
}
