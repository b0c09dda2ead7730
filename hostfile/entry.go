package hostfile

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/gorun-hpc/gorun/internal/textfile"
)

// entry is a line of a hostfile or an item of a list, before its range is expanded.
type entry struct {
	Host             // Name is the pattern
	token     string // the first word, for errors
	autoSlots bool   // written "host:*"
}

var spacedEquals = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[\s\p{Zs}]*=[\s\p{Zs}]*`) })

// fields splits a line into words. Blanks around "=", or inside a range's brackets, do not split it.
func fields(text string) []string {
	words := textfile.SplitOutsideBrackets(text, textfile.IsBlank)
	if slices.ContainsFunc(words, func(w string) bool { return w[0] == '=' || w[len(w)-1] == '=' }) {
		return textfile.SplitOutsideBrackets(spacedEquals().ReplaceAllString(text, "="), textfile.IsBlank)
	}
	return words
}

func parseEntry(words []string, origin string) (entry, error) {
	e := entry{Host: Host{Origin: origin}, token: words[0]}
	if err := e.parseFirstWord(); err != nil {
		return e, tokenError(origin, e.token, err)
	}
	for _, word := range words[1:] {
		if err := e.parseSetting(word); err != nil {
			return e, tokenError(origin, word, err)
		}
	}
	return e, nil
}

// parseFirstWord reads [user@]host[:slots].
func (e *entry) parseFirstWord() error {
	word := e.token
	if strings.ContainsFunc(word, unicode.IsControl) {
		return errors.New("a host name cannot contain control characters, such as colour codes")
	}
	if strings.Contains(word, "=") {
		return errors.New("a host name must come before the settings")
	}
	if at := strings.LastIndexByte(word, '@'); at >= 0 {
		if err := e.Set("user", word[:at]); err != nil {
			return err
		}
		word = word[at+1:]
	}
	e.Name = word
	colon := strings.LastIndexByte(word, ':')
	if colon < 0 || colon < strings.LastIndexByte(word, ']') {
		return nil
	}
	if strings.Count(word, ":") > 1 && word[colon-1] != ']' {
		if _, err := netip.ParseAddr(word); err != nil {
			return errors.New("want host:slots, an IPv6 address or [address]:slots; give a port as port=N")
		}
		return nil
	}
	e.Name = word[:colon]
	if word[colon+1:] == "*" {
		e.autoSlots = true
		return nil
	}
	if err := e.Set("slots", word[colon+1:]); err != nil {
		return fmt.Errorf("slots: %w", err)
	}
	e.slotsAfterColon = true
	return nil
}

func (e *entry) parseSetting(word string) error {
	key, value, found := strings.Cut(word, "=")
	if !found {
		if n, err := parseNumber(word, 0, MaxSlots); err == nil {
			return fmt.Errorf("want key=value, such as slots=%d", n)
		}
		return errors.New("want key=value; a line names one host or one range")
	}
	var setting Host
	if err := setting.Set(key, value); err != nil {
		return err
	}
	if setting.Slots != 0 {
		switch {
		case e.slotsAfterColon:
			return errors.New("a second slot count: the number after ':' is one too; give a port as port=N")
		case e.Slots != 0:
			return errors.New("a second slot count")
		}
		e.Slots = setting.Slots
	}
	conflict := e.merge(setting)
	if conflict != "" {
		return fmt.Errorf("%s is given twice", conflict)
	}
	return nil
}

// merge copies the settings, other than slots, that other has. It returns a key on which the two disagree, or "".
func (h *Host) merge(other Host) string {
	switch {
	case !setOnce(&h.User, other.User):
		return "user"
	case !setOnce(&h.Port, other.Port):
		return "port"
	case !setOnce(&h.MaxSlots, other.MaxSlots):
		return "max_slots"
	case !setOnce(&h.GPUs, other.GPUs):
		return "gpus"
	}
	return ""
}

// setOnce gives a value to a field that has none. It returns false if the field already has a different value.
func setOnce[T comparable](field *T, value T) bool {
	var unset T
	if *field == unset {
		*field = value
	}
	return value == unset || value == *field
}
