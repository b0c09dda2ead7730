// Package hostfile turns hostfiles, --host lists and schedulers' variables into lists of hosts.
//
// A line of a hostfile is
//
//	[user@]host[:slots] [slots=N] [max_slots=N] [gpus=N] [port=N] [user=U]
//
// where host is a name, an IP address, or a range such as n[01-04,9]. No name is resolved or shortened.
//
// Start reading at [Parse], [ParseList] and [FromEnvironment]. Each turns its input into entries (entry.go), whose
// ranges are expanded (names.go), and gathers those in a list (list.go).
package hostfile

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"

	"github.com/gorun-hpc/gorun/internal/textfile"
)

// Input past one of these limits is refused.
const (
	MaxFileSize = textfile.MaxSize // bytes in a file
	MaxHosts    = 1_000_000        // names in a list, with ranges expanded and repeats counted
	MaxSlots    = 1_000_000        // slots on one host
	MaxGPUs     = 1024             // GPUs declared for one host
)

// None stands in Host.Slots and Host.GPUs for a written 0, because the zero value means "not given".
const None = -1

// Host is one place to run ranks. Hosts that differ in Name or Port are different hosts.
type Host struct {
	Name     string // as written, but an IPv6 address has no brackets
	User     string // SSH login; empty leaves it to the SSH configuration
	Port     int    // SSH port; 0 leaves it to the SSH configuration
	Slots    int    // 0 means one for each GPU, or for each core; None means no ranks
	MaxSlots int    // the most ranks when oversubscribed; 0 means no limit
	GPUs     int    // declared count; 0 means those that are found; None means use none
	Origin   string // where the host was first named, such as "nodes.txt:3"

	slotsAfterColon bool
	repeats         *[]Repeat // a pointer keeps Host comparable
}

// A Repeat is a later line, in Hydra's form, for a host that already has slots. Ranks are numbered in the order of the lines.
type Repeat struct {
	Place int // how many hosts and repeats come before it in the file
	Slots int // how many of the host's slots come from this line
}

// Repeats returns a host's later lines, as in "a:2", "b:2", "a:1". The result is read-only.
func (h Host) Repeats() []Repeat {
	if h.repeats == nil {
		return nil
	}
	return *h.repeats
}

func looksLikePort(slots int) bool { return slots == 22 || slots >= 200 }

// String returns the name, and the port if one is set.
func (h Host) String() string {
	if h.Port != 0 {
		return fmt.Sprintf("%s (port %d)", h.Name, h.Port)
	}
	return h.Name
}

// PortHint returns advice to show when a job fails on a host that was written like "a:2222",
// where the number is a slot count but looks like a port. For other hosts it returns "".
func (h Host) PortHint() string {
	if !h.slotsAfterColon || h.Port != 0 || !looksLikePort(h.Slots) {
		return ""
	}
	return fmt.Sprintf("%s: %[2]s:%[3]d means %[3]d slots; for an SSH port write \"%[2]s port=%[3]d\"", h.Origin, h.Name, h.Slots)
}

// Set gives a value to one of the keys of a hostfile line. Case is ignored, and Open MPI's synonyms are accepted.
func (h *Host) Set(key, value string) (err error) {
	switch strings.ReplaceAll(strings.ToLower(key), "-", "_") {
	case "slots", "cpu", "count":
		h.Slots, err = countOrNone(value, MaxSlots)
		h.slotsAfterColon = false
	case "max_slots", "slots_max", "max_cpu", "cpu_max", "max_count", "count_max":
		h.MaxSlots, err = parseNumber(value, 1, MaxSlots)
	case "gpus":
		h.GPUs, err = countOrNone(value, MaxGPUs)
	case "port":
		h.Port, err = parseNumber(value, 1, math.MaxUint16)
	case "user", "username", "user_name":
		h.User, err = value, checkUser(value)
	case "ifhn":
		err = errors.New("unknown key; choose the network with --iface")
	case "binding":
		err = errors.New("unknown key; bind ranks with --bind-to")
	default:
		err = errors.New("unknown key; the keys are slots, max_slots, gpus, port and user")
	}
	return err
}

func parseNumber(text string, least, most int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("want a whole number from %d to %d", least, most)
	}
	return n, nil
}

func countOrNone(text string, most int) (int, error) {
	n, err := parseNumber(text, 0, most)
	if err == nil && n == 0 {
		return None, nil
	}
	return n, err
}

func checkUser(user string) error {
	// Directory services put @ and \ in logins, and $ at the end of machine accounts.
	return checkWord("user name", strings.TrimSuffix(user, "$"), `._-+@\`)
}

// checkWord refuses whatever ssh or a shell could take for an option or for syntax.
func checkWord(kind, word, punctuation string) error {
	const maxLength = 255
	switch {
	case word == "":
		return fmt.Errorf("the %s is missing", kind)
	case word[0] == '-' || word[0] == '+': // Open MPI's +n0 means the first host of an allocation
		return fmt.Errorf("a %s cannot start with %q", kind, word[0])
	case len(word) > maxLength:
		return fmt.Errorf("a %s has at most %d bytes", kind, maxLength)
	}
	for _, r := range word {
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(punctuation, r) {
			return fmt.Errorf("a %s cannot contain %q", kind, r)
		}
	}
	return nil
}

// tokenError adds the place and the token to an error. A long token is shortened, since the file may not be text at all.
func tokenError(origin, token string, err error) error {
	const shown = 80
	if len(token) > shown {
		token = token[:shown] + "..."
	}
	return fmt.Errorf("%s: %q: %w", origin, token, err)
}
