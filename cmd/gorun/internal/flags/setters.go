package flags

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/mapping"
)

// A Setter parses a flag's value and stores it. Its error says what it wants, and the caller adds the flag and the value.
type Setter func(value string) error

// String takes any text that is not empty.
func String[T ~string](field *T) Setter {
	return func(value string) error {
		*field = T(value)
		if value == "" {
			return errors.New("the value is empty")
		}
		return nil
	}
}

// JobName takes a job's name: a short line of text that cannot be mistaken for a flag, or for the word "last".
func JobName(field *string) Setter {
	const maxBytes = 64
	return func(value string) error {
		isUnprintable := func(r rune) bool { return !strconv.IsPrint(r) || r == utf8.RuneError }
		switch {
		case len(value) > maxBytes || strings.ContainsFunc(value, isUnprintable):
			return fmt.Errorf("want printable text of at most %d bytes", maxBytes)
		case strings.HasPrefix(value, "-"):
			return errors.New("a name cannot begin with a dash")
		case value == "last":
			return errors.New(`"last" always means your latest job; choose another name`)
		}
		return String(field)(value)
	}
}

// Bool is the Setter of a switch.
func Bool(field *bool) Setter {
	return func(value string) (err error) {
		if *field, err = strconv.ParseBool(value); err != nil {
			return errors.New("want true, false or no value")
		}
		return nil
	}
}

// Int takes a whole number from least to most.
func Int(field *int, least, most int) Setter {
	return func(value string) (err error) {
		*field, err = strconv.Atoi(strings.TrimSpace(value))
		if err != nil || *field < least || *field > most {
			return fmt.Errorf("want a whole number from %d to the limit of %d", least, most)
		}
		return nil
	}
}

// ParseRange reads one number, or two with a separator between them. They must ascend, and lie from least to most.
func ParseRange(value, separator string, least, most int) (first, last int, ok bool) {
	low, high, isRange := strings.Cut(value, separator)
	if !isRange {
		high = low
	}
	if Int(&first, least, most)(low) != nil {
		return 0, 0, false
	}
	err := Int(&last, first, most)(high)
	return first, last, err == nil
}

// Signal takes TERM, SIGTERM, term or 15, as kill does.
func Signal(field *syscall.Signal) Setter {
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

// Ports takes LOW-HIGH.
func Ports(field *hostnet.PortRange) Setter {
	return func(value string) (err error) {
		*field, err = hostnet.ParsePorts(value)
		return err
	}
}

// Ranks takes ranks and ranges, as in 0,4-7. It stores nil for "all", and an empty list for "none".
func Ranks(field *[]int) Setter {
	return func(value string) error {
		*field = nil
		switch strings.TrimSpace(value) {
		case "all":
			return nil
		case "none":
			*field = []int{}
			return nil
		}
		var items []string
		if err := List(&items)(value); err != nil {
			return err
		}
		for _, item := range items {
			first, last, ok := ParseRange(item, "-", 0, mapping.MaxRanks-1)
			if !ok || len(*field)+last-first >= mapping.MaxRanks {
				return fmt.Errorf("want none, or ranks below %d as in 0,4-7", mapping.MaxRanks)
			}
			for rank := first; rank <= last; rank++ {
				*field = append(*field, rank)
			}
		}
		return nil
	}
}

// Duration takes Go's form or, as mpirun does, a number of seconds.
func Duration(field *time.Duration) Setter {
	return func(value string) (err error) {
		if _, err := strconv.ParseFloat(value, 64); err == nil {
			value += "s"
		}
		*field, err = time.ParseDuration(value)
		if err != nil || *field < 0 {
			return errors.New("want seconds, or a time such as 90s, 15m or 2h")
		}
		return nil
	}
}

// DurationOrOff is a Duration for a field whose zero value means the default. It stores a typed 0 as -1, which means off.
func DurationOrOff(field *time.Duration) Setter {
	return func(value string) error {
		err := Duration(field)(value)
		*field = cmp.Or(*field, -1)
		return err
	}
}

// PositiveDuration is a Duration that refuses 0.
func PositiveDuration(field *time.Duration) Setter {
	return func(value string) error {
		if err := Duration(field)(value); err != nil || *field > 0 {
			return err
		}
		return errors.New("want more than 0")
	}
}

// Append adds the whole value to a list.
func Append(field *[]string) Setter {
	return func(value string) error {
		*field = append(*field, value)
		return nil
	}
}

// SplitList returns the items of a value, which commas or spaces separate.
func SplitList(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' || r == ' ' })
}

// List adds the value's items to a list.
func List(field *[]string) Setter {
	return func(value string) error {
		items := SplitList(value)
		if len(items) == 0 {
			return errors.New("the list is empty")
		}
		*field = append(*field, items...)
		return nil
	}
}

// Names is a List of variables' names. A final * stands for any ending: see [NameMatches].
func Names(field *[]string) Setter {
	return func(value string) error {
		if strings.Contains(value, "=") {
			return errors.New("want a variable's name, with no value")
		}
		return List(field)(value)
	}
}

// NameMatches reports whether a name equals a pattern, in which a final * stands for any ending.
func NameMatches(pattern, name string) bool {
	prefix, isWildcard := strings.CutSuffix(pattern, "*")
	return name == pattern || isWildcard && strings.HasPrefix(name, prefix)
}

// Assignment adds NAME=VALUE to a list. The parser gives the two words of a flag such as -genv this form.
func Assignment(field *[]string) Setter {
	return func(value string) error {
		if name, _, found := strings.Cut(value, "="); !found || name == "" {
			return errors.New("want a name and a value")
		}
		return Append(field)(value)
	}
}

// LastValue returns the value of the last NAME=VALUE entry that has one of the names.
func LastValue(entries []string, names ...string) string {
	for _, entry := range slices.Backward(entries) {
		if name, value, _ := strings.Cut(entry, "="); slices.Contains(names, name) {
			return value
		}
	}
	return ""
}
