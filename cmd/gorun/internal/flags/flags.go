// Package flags defines what a flag is, and how its value is parsed. It lists no flags itself: the shared ones are in
// package options, torchrun's are in package foreign, and a subcommand's own are in its file. Start reading at [Flag].
package flags

import (
	"errors"
	"slices"
	"strings"
)

// A Flag is one row of a table of flags. The parser, saved defaults, help, the manual and completions all follow it.
type Flag struct {
	Name    string
	Short   string
	Aliases []string
	Value   string // a placeholder such as "FILE", or the choices as in "own|node"; empty for a switch
	Help    string // a short phrase that a newcomer understands
	Details string // further sentences, which --help and completions leave out
	Set     Setter

	Suggestions string // values that shells offer, separated by spaces, if Value lists no choices
	Secret      bool   // its value is NAME=VALUE, of which messages may show only the name

	PerProgram  bool   // a job's programs may give it different values
	Repeatable  bool   // a file of saved defaults may give it a list of values
	Accumulates bool   // like Repeatable, and the values of all layers count, not only those of the strongest
	Exclusive   string // names a set of flags: giving one of them overrides the others in weaker layers
}

// A Group is a list of flags under a heading.
type Group struct {
	Title   string
	Topic   string // its name for "gorun help", if it has one
	Example string // a command line that uses some of the flags
	Flags   []Flag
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
	byName map[string]*Flag // by long name, alias and letter
	names  []string         // the long names, in the order of the tables
	given  []string         // those that the command line gave, in its order
}

// NewSet returns a Set with no flags.
func NewSet() *Set { return &Set{byName: map[string]*Flag{}} }

// Add adds a flag. It panics if one of its names is taken.
func (s *Set) Add(f Flag) {
	s.names = append(s.names, f.Name)
	for _, name := range append([]string{f.Name, f.Short}, f.Aliases...) {
		if s.byName[name] != nil {
			panic("two flags are named " + name)
		}
		if name != "" {
			s.byName[name] = &f
		}
	}
}

// Find returns the flag with this name, alias or letter, or nil.
func (s *Set) Find(name string) *Flag { return s.byName[name] }

// Names returns all aliases and long names.
func (s *Set) Names() []string {
	var aliases []string
	for _, name := range s.names {
		aliases = append(aliases, s.byName[name].Aliases...)
	}
	slices.Sort(aliases)
	return append(aliases, s.names...)
}

// Give applies a value from the command line to the flag with this long name.
func (s *Set) Give(name, value string) error {
	if err := s.byName[name].Apply(value); err != nil {
		return err
	}
	if !s.WasGiven(name) {
		s.given = append(s.given, name)
	}
	return nil
}

// WasGiven reports whether the command line gave the flag with this long name.
func (s *Set) WasGiven(name string) bool { return slices.Contains(s.given, name) }

// Given returns the long names of the flags that the command line gave, in its order.
func (s *Set) Given() []string { return s.given }
