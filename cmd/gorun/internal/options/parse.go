package options

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/foreign"
)

// A parser reads one command's arguments into an Invocation. It splits them itself, because a long flag may have one dash:
// pflag would read mpirun's "-np 4" as "-n p".
type parser struct {
	*Invocation
	latest  map[string]string // the last value that each flag was given
	earlier map[string]string // the same, as it was before this program
}

func newParser(cli *CLI, c Command) *parser {
	inv := &Invocation{Command: c, values: newValues(), DetachedID: cli.DetachedID, cli: cli, flags: flags.NewSet()}
	for _, f := range inv.ownFlags(c) {
		f.PerProgram = true // it is no setting of the job, so programs cannot disagree about it
		inv.flags.Add(f)
	}
	for _, group := range append(inv.sharedGroups(c), flags.Group{Flags: inv.infoFlags(c)}) {
		for _, f := range group.Flags {
			inv.flags.Add(f)
		}
	}
	return &parser{Invocation: inv, latest: map[string]string{}, earlier: map[string]string{}}
}

// parse reads the sections of a command line, or those of its app file. It stops at a flag such as --help.
func (p *parser) parse(args []string) error {
	p.line.Command, p.line.Args = p.Command.Name, args
	for more := true; more; {
		p.sections = append(p.sections, section{})
		rest, err := p.parseFlags(args)
		if err != nil || p.Info != "" {
			return err
		}
		if p.Command.TakesJob && len(rest) > 1 && strings.HasPrefix(rest[1], "-") {
			after, err := p.parseFlags(rest[1:])
			p.section().args = append(rest[:1:1], after...)
			return err
		}
		if len(p.sections) == 1 && p.isForTorchrun(rest) {
			p.section().args = torchrunProgram(rest)
			break
		}
		p.section().args, args, more = cutProgram(rest)
	}
	if p.appFile != "" && !p.mustDetach() {
		return p.parseAppFile()
	}
	return nil
}

// mustDetach reports whether another process is to run the command. This one then reads no file, as a pipe can be read only once.
func (p *parser) mustDetach() bool { return p.detach && p.DetachedID == "" }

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

// torchrunProgram returns a program and its arguments as torchrun reads them. A ":" is an ordinary argument, and
// the first "--" is dropped if it is next to the program's name.
func torchrunProgram(args []string) []string {
	if i := slices.Index(args, "--"); i == 0 || i == 1 {
		return slices.Concat(args[:i], args[i+1:])
	}
	return args
}

// parseFlags reads the flags before a program, and returns the arguments after them.
func (p *parser) parseFlags(args []string) ([]string, error) {
	for len(args) > 0 && strings.HasPrefix(args[0], "-") && args[0] != "--" && p.Info == "" {
		var err error
		if args, err = p.parseFlag(args[0], args[1:]); err != nil {
			return nil, err
		}
	}
	maps.Copy(p.earlier, p.latest)
	return args, nil
}

// parseFlag reads one flag, and returns the arguments after its values.
func (p *parser) parseFlag(arg string, args []string) ([]string, error) {
	f, typed, words := p.lookUp(arg)
	if f == nil {
		return p.parseForeignFlag(typed, words, args)
	}
	for !hasAllWords(f, words) {
		if len(args) == 0 {
			return nil, fmt.Errorf("%s needs a value: %s", typed, f.Value)
		}
		words, args = append(words, args[0]), args[1:]
	}
	p.line.Spellings[typed] = true
	if len(words) == 0 {
		words = []string{"true"}
	}
	return args, p.give(f, p.translateValue(f.Name, strings.Join(words, "=")), typed)
}

// parseForeignFlag is parseFlag for a flag that is not gorun's.
func (p *parser) parseForeignFlag(typed string, words, args []string) ([]string, error) {
	name := strings.TrimPrefix(typed[1:], "-")
	if p.Command.Shared == 0 || !foreign.IsFlag(name) {
		return nil, p.unknownFlag(typed, name)
	}
	return p.translator.Flag(typed, words, args, func(s flags.Setting) error {
		f := p.flags.Find(s.Name)
		if f == nil {
			return fmt.Errorf("%s is not a flag of \"gorun %s\"", typed, p.Command.Name)
		}
		return p.give(f, s.Value, typed)
	})
}

// give applies a value to a flag. typed is how the user wrote the flag.
func (p *parser) give(f *flags.Flag, value, typed string) error {
	isChoice := f.Choices() == nil || slices.Contains(f.Choices(), value) // if it is not, Give has the better message
	if earlier, given := p.earlier[f.Name]; given && earlier != value && !f.PerProgram && isChoice {
		return fmt.Errorf("%s %.80q: it holds for the whole job, and an earlier program has %q", typed, value, earlier)
	}
	if err := p.flags.Give(f.Name, value); err != nil {
		return fmt.Errorf("%s %.80q: %w", typed, value, err)
	}
	p.latest[f.Name] = value
	return nil
}

// hasAllWords reports whether words are all that a flag takes. A name and a value may come as one word or as two.
func hasAllWords(f *flags.Flag, words []string) bool {
	if f.TakesPair() {
		return len(words) == 2 || len(words) == 1 && strings.Contains(words[0], "=")
	}
	return f.IsSwitch() || len(words) == 1
}

// lookUp finds the flag in an argument, with one dash or two, and any value that is attached to it.
// f is nil if the command has no such flag.
func (p *parser) lookUp(arg string) (f *flags.Flag, typed string, attached []string) {
	typed, value, hasValue := strings.Cut(arg, "=")
	if hasValue {
		attached = []string{value}
	}
	if f := p.flags.Find(strings.TrimPrefix(typed[1:], "-")); f != nil {
		return f, typed, attached
	}
	if name, isLong := strings.CutPrefix(typed, "--"); isLong && p.Command.Shared&RunFlags != 0 && !foreign.IsFlag(name) {
		return p.abbreviated(name), typed, attached
	}
	// In -n4, -Ha,b and -xNAME a value clearly follows the letter, but mpirun's -xterm must not become "-x term".
	if len(typed) > 2 && (typed[1] == 'H' || typed[2] < 'a' || typed[2] > 'z') {
		if f := p.flags.Find(typed[1:2]); f != nil && !f.IsSwitch() {
			return f, arg[:2], []string{arg[2:]}
		}
	}
	return nil, typed, attached
}

// abbreviated returns the flag of torchrun's whose name starts with word, or nil. Such a flag makes the line torchrun's,
// so on any other line the word must not also be the start of one of gorun's own.
func (p *parser) abbreviated(word string) *flags.Flag {
	names := p.torchrun.Expand(word)
	if len(names) != 1 {
		return nil
	}
	f := p.flags.Find(names[0])
	isRival := func(name string) bool { return strings.HasPrefix(name, word) && p.flags.Find(name) != f }
	if !p.torchrun.Used() && slices.ContainsFunc(p.flags.Names(), isRival) {
		return nil
	}
	return f
}
