package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/ports"
	"github.com/gorun-hpc/gorun/launcher/option"
	"github.com/gorun-hpc/gorun/mapping"
)

// The functions here make the setters of flags.

func text[T ~string](field *T) func(string) error {
	return func(value string) error {
		if *field = T(value); value == "" {
			return errors.New("the value is empty")
		}
		return nil
	}
}

func toggle(field *bool) func(string) error {
	return func(value string) (err error) {
		if *field, err = strconv.ParseBool(value); err != nil {
			return errors.New("want true, false or no value")
		}
		return nil
	}
}

func count(field *int, least, most int) func(string) error {
	return func(value string) (err error) {
		if *field, err = strconv.Atoi(strings.TrimSpace(value)); err != nil || *field < least || *field > most {
			return fmt.Errorf("want a whole number from %d to the limit of %d", least, most)
		}
		return nil
	}
}

// signalName takes TERM, SIGTERM, term or 15, as kill does.
func signalName(field *syscall.Signal) func(string) error {
	return func(value string) error {
		name := strings.ToUpper(strings.TrimSpace(value))
		*field = unix.SignalNum("SIG" + strings.TrimPrefix(name, "SIG"))
		if number, err := strconv.Atoi(name); err == nil {
			*field = syscall.Signal(number)
		}
		if unix.SignalName(*field) == "" {
			return errors.New("want a signal's name or number, such as TERM, INT or USR1")
		}
		return nil
	}
}

func portRange(field *option.PortRange) func(string) error {
	return func(value string) error {
		within, err := ports.Parse(value)
		*field = option.PortRange(within)
		return err
	}
}

// rankList takes ranks and ranges, as in 0,4-7, or none, or all.
func rankList(field *[]int) func(string) error {
	return func(value string) error {
		switch strings.TrimSpace(value) {
		case "all":
			*field = nil
			return nil
		case "none":
			*field = []int{}
			return nil
		}
		var items []string
		if err := list(&items)(value); err != nil {
			return err
		}
		*field = nil
		for _, item := range items {
			low, high, isRange := strings.Cut(item, "-")
			if !isRange {
				high = low
			}
			var first, last int
			if count(&first, 0, mapping.MaxRanks-1)(low) != nil || count(&last, first, mapping.MaxRanks-1)(high) != nil ||
				len(*field)+last-first >= mapping.MaxRanks {
				return fmt.Errorf("want none, or ranks below %d as in 0,4-7", mapping.MaxRanks)
			}
			for rank := first; rank <= last; rank++ {
				*field = append(*field, rank)
			}
		}
		return nil
	}
}

// never is how a launcher.Job is told of a wait of 0, since its zero value means the default.
const never = -1

// duration takes Go's form or, as mpirun does, a number of seconds. It stores ifZero for 0.
func duration(field *time.Duration, ifZero time.Duration) func(string) error {
	return func(value string) (err error) {
		if _, err := strconv.ParseFloat(value, 64); err == nil {
			value += "s"
		}
		if *field, err = time.ParseDuration(value); err != nil || *field < 0 {
			return errors.New("want seconds, or a time such as 90s, 15m or 2h")
		}
		if *field == 0 {
			*field = ifZero
		}
		return nil
	}
}

func positiveDuration(field *time.Duration) func(string) error {
	return func(value string) error {
		if err := duration(field, 0)(value); err != nil || *field > 0 {
			return err
		}
		return errors.New("want more than 0")
	}
}

func list(field *[]string) func(string) error {
	return func(value string) error {
		items := strings.FieldsFunc(value, func(r rune) bool { return r == ',' || r == ' ' })
		if *field = append(*field, items...); len(items) == 0 {
			return errors.New("the list is empty")
		}
		return nil
	}
}

// variableNames takes names, or PREFIX*, with commas between.
func variableNames(field *[]string) func(string) error {
	return func(value string) error {
		if strings.Contains(value, "=") {
			return errors.New("want a variable's name, with no value")
		}
		return list(field)(value)
	}
}

// assignment takes NAME=VALUE, which is what the two words of a flag such as -genv are rewritten to.
func assignment(env *[]string) func(string) error {
	return func(value string) error {
		if name, _, found := strings.Cut(value, "="); !found || name == "" {
			return errors.New("want a name and a value")
		}
		*env = append(*env, value)
		return nil
	}
}

// export takes NAME=VALUE, or NAME or PREFIX* for variables that are set here.
func export(env *[]string, value string) error {
	if strings.Contains(value, "=") || value == "" {
		return assignment(env)(value)
	}
	prefix, wild := strings.CutSuffix(value, "*")
	if !wild {
		prefix += "="
	}
	found := slices.DeleteFunc(os.Environ(), func(entry string) bool { return !strings.HasPrefix(entry, prefix) })
	if *env = append(*env, found...); len(found) == 0 {
		warn("-x %s: no such variable is set here", value)
	}
	return nil
}

// choicesOf returns the words of a placeholder such as "own|node". One with capitals stands for open values.
func choicesOf(placeholder string) []string {
	if !strings.Contains(placeholder, "|") || placeholder != strings.ToLower(placeholder) {
		return nil
	}
	return strings.Split(placeholder, "|")
}

// flagValue is a pflag.Value whose Type is the placeholder to show.
type flagValue struct {
	placeholder string
	set         func(string) error
	last        string
}

func (v *flagValue) Type() string   { return v.placeholder }
func (v *flagValue) String() string { return v.last }

func (v *flagValue) Set(value string) error {
	if choices := choicesOf(v.placeholder); choices != nil && !slices.Contains(choices, value) {
		return errors.New("want one of " + strings.Join(choices, ", "))
	}
	v.last = value
	return v.set(value)
}

// formatFlag adds --format, which takes one of a few words. The first is the default.
func formatFlag(flags *pflag.FlagSet, help string, choices ...string) *string {
	chosen := choices[0]
	flags.Var(&flagValue{placeholder: strings.Join(choices, "|"), set: text(&chosen)}, "format", help)
	return &chosen
}
