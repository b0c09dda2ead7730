// Package sshconfig reads OpenSSH's client configuration.
//
// It has a parser of its own because github.com/kevinburke/ssh_config (v1.6) refuses a whole file for
// any Match but "all" and "host", such as the "Match final all" that Red Hat's systems ship. It also
// hides the files behind an Include, so that a setting which needs OpenSSH could not be given its place,
// and it scans every block for each keyword of each host. A test compares this one with "ssh -G".
package sshconfig

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	systemDir   = "/etc/ssh"
	maxDepth    = 16 // of Include, as in OpenSSH
	maxFileSize = 16 << 20
)

// A Config is a parsed set of files. It is safe for concurrent use.
type Config struct {
	User     string // who runs this process
	Home     string
	Hostname string

	blocks   []block
	named    map[string][]int // the blocks that apply only to a host that they name in full
	general  []int            // all other blocks
	hasFinal bool             // a "Match final" asks for a second pass
	unclear  error
}

// A block is a run of settings under the same Host and Match lines. Within an Include there can be several.
type block struct {
	conditions []line
	settings   []line
}

// A line is a keyword, in lower case, and its arguments.
type line struct {
	key   string
	args  []string
	place string // the keyword as written, with its file and line number
}

// Unclear returns the first thing in the files that could not be understood, or nil. OpenSSH may
// understand it, so such a line makes every target undecided.
func (c *Config) Unclear() error { return c.unclear }

// Load reads the file at path or, if that is empty, the user's file and then the system's.
// It fails only if path cannot be read.
func Load(path string) (*Config, error) {
	c := &Config{User: strconv.Itoa(os.Getuid()), Home: os.Getenv("HOME"), named: map[string][]int{}}
	c.Hostname, _ = os.Hostname()
	if me, err := user.Current(); err == nil {
		c.User = me.Username
		// ssh looks in the account's home, even where HOME points to scratch space.
		if _, err := os.Stat(filepath.Join(c.Home, ".ssh")); err != nil || c.Home == "" {
			c.Home = me.HomeDir
		}
	}
	userDir := filepath.Join(c.Home, ".ssh")
	switch path {
	case "none":
		return c, nil
	case "":
		c.readIfThere(filepath.Join(userDir, "config"), userDir, nil, 0)
		c.readIfThere(filepath.Join(systemDir, "ssh_config"), systemDir, nil, 0)
		return c, nil
	}
	return c, c.read(path, userDir, nil, 0)
}

func (c *Config) readIfThere(path, dir string, outer []line, depth int) {
	err := c.read(path, dir, outer, depth)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) && depth == 0 {
		return
	}
	c.unclear = cmp.Or(c.unclear, err)
}

// read adds a file that applies under the outer conditions. Relative Includes are found in dir.
func (c *Config) read(path, dir string, outer []line, depth int) error {
	text, err := ReadText(path, maxFileSize)
	if err != nil {
		return err
	}
	c.parse(text, path, dir, outer, depth)
	return nil
}

// ReadText returns a text file of at most limit bytes, without any byte-order mark.
func ReadText(path string, limit int) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), int64(limit)+1))
	if len(text) > limit {
		return "", fmt.Errorf("%s is larger than %d MiB", path, limit>>20)
	}
	return string(text), err
}

// parse stops at the first line that is unclear.
func (c *Config) parse(text, path, dir string, outer []line, depth int) {
	current := block{conditions: outer}
	for i, text := range strings.Split(text, "\n") {
		l, err := parseLine(text)
		if err != nil {
			c.unclear = cmp.Or(c.unclear, fmt.Errorf("%s:%d: %w", path, i+1, err))
		}
		if c.unclear != nil {
			break
		}
		if l.key == "" {
			continue
		}
		l.place = fmt.Sprintf("%s (%s:%d)", l.place, path, i+1)
		switch {
		case l.key == "host", l.key == "match":
			c.add(current)
			current = block{conditions: append(slices.Clip(outer), l)}
			isFinal := func(arg string) bool { return strings.EqualFold(arg, "final") }
			c.hasFinal = c.hasFinal || l.key == "match" && slices.ContainsFunc(l.args, isFinal)
		case l.key == "include" && !strings.Contains(strings.Join(l.args, ""), "%"): // one with tokens stays a setting, for OpenSSH
			c.add(current)
			current.settings = nil
			c.include(l, dir, current.conditions, depth+1)
		default:
			current.settings = append(current.settings, l)
		}
	}
	c.add(current)
}

func (c *Config) include(l line, dir string, conditions []line, depth int) {
	if depth > maxDepth {
		c.unclear = fmt.Errorf("%s: files include each other more than %d deep", l.place, maxDepth)
		return
	}
	for _, pattern := range l.args {
		pattern = c.expandHome(expandVariables(pattern))
		if !filepath.IsAbs(pattern) {
			pattern = filepath.Join(dir, pattern)
		}
		paths, err := glob(pattern)
		if err != nil {
			c.unclear = cmp.Or(c.unclear, fmt.Errorf("%s: %w", l.place, err))
		}
		for _, path := range paths {
			c.readIfThere(path, dir, conditions, depth)
		}
	}
}

// glob finds files as glob(3) does, where no wildcard stands for a leading dot.
func glob(pattern string) ([]string, error) {
	pattern = filepath.Clean(pattern)
	paths, err := filepath.Glob(strings.ReplaceAll(pattern, "[!", "[^"))
	wanted := strings.Split(pattern, "/")
	return slices.DeleteFunc(paths, func(path string) bool {
		for i, name := range strings.Split(path, "/") {
			if strings.HasPrefix(name, ".") && !strings.HasPrefix(wanted[i], ".") {
				return true
			}
		}
		info, err := os.Stat(path)
		return err == nil && info.IsDir()
	}), err
}

func (c *Config) add(b block) {
	if len(b.settings) == 0 {
		return
	}
	index := len(c.blocks)
	c.blocks = append(c.blocks, b)
	for i, l := range b.conditions {
		if l.key == "host" && !strings.ContainsAny(strings.Join(l.args, ""), "*?!") {
			for _, name := range l.args {
				c.named[name] = append(c.named[name], index)
			}
			// The index now stands for this condition, whose list of names may be long.
			c.blocks[index].conditions = slices.Concat(b.conditions[:i], b.conditions[i+1:])
			return
		}
	}
	c.general = append(c.general, index)
}

// parseLine returns the zero line for a blank or a comment.
func parseLine(text string) (line, error) {
	const space = " \t\r\f"
	text = strings.Trim(text, space)
	if text == "" || text[0] == '#' {
		return line{}, nil
	}
	end := strings.IndexAny(text+" ", space+"=")
	l := line{key: strings.ToLower(strings.Trim(text[:end], `"`)), place: text[:end]}
	rest := strings.TrimLeft(text[end:], space+"=")
	var err error
	if strings.HasSuffix(l.key, "command") && rest != "" { // a shell's text, not ours to split
		l.args = []string{rest}
	} else if l.args, err = split(rest); err != nil {
		return l, err
	}
	if len(l.args) == 0 {
		return l, fmt.Errorf("%.40q has no value", l.place)
	}
	if l.key == "port" {
		var port int
		port, err = parsePort(l.args[0])
		l.args[0] = strconv.Itoa(port)
	}
	return l, err
}

// split cuts text into words, minding quotes, backslashes and a trailing comment.
func split(text string) ([]string, error) {
	var words []string
	for {
		text = strings.TrimLeft(text, " \t")
		if text == "" || text[0] == '#' {
			return words, nil
		}
		var word []byte
		var quote byte
		for ; text != "" && (quote != 0 || text[0] != ' ' && text[0] != '\t'); text = text[1:] {
			switch char := text[0]; {
			case char == '\\' && len(text) > 1 && strings.Contains(`\"' `, text[1:2]):
				text = text[1:]
				word = append(word, text[0])
			case quote == 0 && (char == '"' || char == '\''):
				quote = char
			case quote != 0 && char == quote:
				quote = 0
			default:
				word = append(word, char)
			}
		}
		if quote != 0 {
			return nil, errors.New("a quote is not closed")
		}
		words = append(words, string(word))
	}
}

// parsePort takes a number, or a name from /etc/services.
func parsePort(text string) (int, error) {
	port, err := net.LookupPort("tcp", text)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%.40q is not a port from 1 to 65535", text)
	}
	return port, nil
}

// expandHome replaces a leading ~ or ~user.
func (c *Config) expandHome(path string) string {
	if !strings.HasPrefix(path, "~") {
		return path
	}
	name, _, _ := strings.Cut(path[1:], "/")
	if name == "" {
		return c.Home + path[1:]
	}
	if owner, err := user.Lookup(name); err == nil {
		return owner.HomeDir + path[1+len(name):]
	}
	return path
}

// expandVariables replaces each ${NAME}. A $ without braces is an ordinary character.
func expandVariables(text string) string {
	before, rest, opened := strings.Cut(text, "${")
	name, after, closed := strings.Cut(rest, "}")
	if !opened || !closed {
		return text
	}
	return before + os.Getenv(name) + expandVariables(after)
}
