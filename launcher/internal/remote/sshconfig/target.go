package sshconfig

import (
	"cmp"
	"crypto/sha1"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
)

// A Target is the configuration as it applies to one host. Keywords are asked for in lower case.
type Target struct {
	Alias string // the name that the user gave

	config    *Config
	settings  map[string]line
	undecided string // the place of a line whose effect only OpenSSH knows
}

// Resolve finds a host's settings. A user or port that is given overrides the files.
func (c *Config) Resolve(alias, user string, port int) *Target {
	t := &Target{Alias: alias, config: c, settings: map[string]line{}}
	if user != "" {
		t.set(line{key: "user", args: []string{user}})
	}
	if port != 0 {
		t.set(line{key: "port", args: []string{strconv.Itoa(port)}})
	}
	t.pass(alias, false)
	if c.hasFinal {
		t.set(line{key: "hostname", args: []string{"%h"}})
		t.pass(t.HostName(), true)
	}
	t.undecided = cmp.Or(t.undecided, t.versionDependent())
	if c.unclear != nil {
		t.undecided = fmt.Sprintf("the means to read a line (%v)", c.unclear)
	}
	return t
}

// versionDependent returns the place of a setting whose meaning differs between versions of OpenSSH, or "".
func (t *Target) versionDependent() string {
	holds := func(key string, tokens ...string) bool {
		text := strings.Join(t.settings[key].args, " ")
		return slices.ContainsFunc(tokens, func(token string) bool { return strings.Contains(text, token) })
	}
	for _, key := range []string{"identityfile", "certificatefile", "identityagent", "userknownhostsfile"} {
		if t.On("proxyjump") && holds(key, "%C") {
			return t.settings[key].place
		}
	}
	if holds("user", "%", "${") {
		return cmp.Or(t.settings["user"].place, t.settings["include"].place)
	}
	return cmp.Or(t.settings["include"].place, t.settings["refuseconnection"].place)
}

func (t *Target) pass(name string, final bool) {
	candidates := slices.Concat(t.config.named[name], t.config.general)
	slices.Sort(candidates)
	for _, index := range candidates {
		b := t.config.blocks[index]
		result, doubt := yes, ""
		for _, condition := range b.conditions {
			v := t.applies(condition, final)
			if v == maybe {
				doubt = condition.place
			}
			result = min(result, v)
		}
		switch result {
		case yes:
			for _, setting := range b.settings {
				t.set(setting)
			}
		case maybe:
			t.undecided = cmp.Or(t.undecided, doubt)
		}
	}
}

// set keeps the first value of most keywords, as OpenSSH does.
func (t *Target) set(l line) {
	old, isSet := t.settings[l.key]
	switch {
	case l.key == "identityfile" || l.key == "certificatefile":
		if !slices.Contains(old.args, l.args[0]) {
			l.args = append(slices.Clip(old.args), l.args[0])
			t.settings[l.key] = l
		}
	case l.key == "proxyjump" && t.Get("proxycommand") != "", l.key == "proxycommand" && t.Get("proxyjump") != "":
	case !isSet:
		t.settings[l.key] = l
	}
}

// Get returns a keyword's first argument, or "".
func (t *Target) Get(key string) string {
	if args := t.settings[key].args; len(args) > 0 {
		return args[0]
	}
	return ""
}

// Is reports whether a keyword has one of the values.
func (t *Target) Is(key string, values ...string) bool {
	return slices.Contains(values, strings.ToLower(t.Get(key)))
}

// On reports whether a keyword is set, to something other than a way of saying no.
func (t *Target) On(key string) bool { return !t.Is(key, "", "no", "false", "off", "none") }

// HostName returns the name or address to connect to.
func (t *Target) HostName() string {
	name := t.Alias
	if pattern := t.Get("hostname"); pattern != "" {
		name = strings.NewReplacer("%%", "%", "%h", t.Alias).Replace(pattern)
	}
	if strings.Contains(name, "%") { // an IPv6 zone is an interface's name, and keeps its case
		return name
	}
	return strings.ToLower(name)
}

// User returns the account to log in to.
func (t *Target) User() string { return cmp.Or(t.Get("user"), t.config.User) }

// Port returns the server's port.
func (t *Target) Port() int {
	port, _ := strconv.Atoi(t.Get("port"))
	return cmp.Or(port, 22)
}

// Paths returns the files that a keyword names, or else the defaults, with ~, %-tokens and ${VARIABLES} expanded.
func (t *Target) Paths(key string, defaults ...string) []string {
	if l, ok := t.settings[key]; ok {
		defaults = l.args
	}
	var paths []string
	for _, path := range defaults {
		if !strings.EqualFold(path, "none") {
			paths = append(paths, t.expand(path))
		}
	}
	return paths
}

// ControlPaths returns where a master for this host would listen. Newer versions of OpenSSH add the
// jump host to the hash that is %C, so there may be two places.
func (t *Target) ControlPaths() []string {
	paths := t.Paths("controlpath")
	if len(paths) > 0 && t.On("proxyjump") {
		paths = append(paths, t.expand(strings.NewReplacer("%%", "%%", "%C", t.hash(t.jumpHost())).Replace(t.Get("controlpath"))))
	}
	return paths
}

func (t *Target) hash(jumpHost string) string {
	return fmt.Sprintf("%x", sha1.Sum([]byte(t.config.Hostname+t.HostName()+strconv.Itoa(t.Port())+t.User()+jumpHost)))
}

// jumpHost returns the name of ProxyJump's last host, or "".
func (t *Target) jumpHost() string {
	list := t.Get("proxyjump")
	last, err := parseHop(list[strings.LastIndex(list, ",")+1:])
	if err != nil || !t.On("proxyjump") {
		return ""
	}
	return last.Hostname()
}

func parseHop(hop string) (*url.URL, error) {
	return url.Parse("ssh://" + strings.TrimPrefix(hop, "ssh://"))
}

func (t *Target) expand(path string) string {
	c := t.config
	if strings.Contains(path, "%") {
		port := strconv.Itoa(t.Port())
		short, _, _ := strings.Cut(c.Hostname, ".")
		path = strings.NewReplacer(
			"%%", "%", "%d", c.Home, "%h", t.HostName(), "%i", strconv.Itoa(os.Getuid()), "%j", t.jumpHost(),
			"%k", cmp.Or(t.Get("hostkeyalias"), t.Alias), "%L", short, "%l", c.Hostname, "%n", t.Alias,
			"%p", port, "%r", t.User(), "%u", c.User, "%C", t.hash(""),
		).Replace(path)
	}
	return c.expandHome(expandVariables(path))
}

// Algorithms applies a keyword such as Ciphers to the ones that the client has, best first.
func (t *Target) Algorithms(key string, have []string) []string {
	list := t.Get(key)
	if list == "" || list[0] == '+' { // all that we have is on by default
		return have
	}
	patterns := strings.Split(strings.TrimLeft(list, "-^"), ",")
	var chosen []string
	if list[0] != '-' {
		for _, pattern := range patterns {
			for _, name := range have {
				if match(pattern, name) && !slices.Contains(chosen, name) {
					chosen = append(chosen, name)
				}
			}
		}
	}
	if list[0] == '-' || list[0] == '^' {
		for _, name := range have {
			if !matchList(patterns, name) {
				chosen = append(chosen, name)
			}
		}
	}
	return chosen
}

// openSSHOnly lists what changes how a host is reached or trusted, in ways that only OpenSSH knows.
var openSSHOnly = []string{
	"proxycommand", "canonicalizehostname", "bindaddress", "bindinterface", "setenv",
	"pkcs11provider", "gssapikeyexchange", "gssapidelegatecredentials",
	"knownhostscommand", "revokedhostkeys", "verifyhostkeydns",
}

// Unsupported names, with its file and line, a setting that only OpenSSH can honour. It is "" if there is none.
func (t *Target) Unsupported() string {
	for _, key := range openSSHOnly {
		if t.On(key) {
			return t.settings[key].place
		}
	}
	return t.undecided
}

// Undecided reports whether a line that only OpenSSH can judge may change the settings.
func (t *Target) Undecided() bool { return t.undecided != "" }

// Jumps returns the hosts that ProxyJump goes through, nearest first.
func (t *Target) Jumps() ([]*Target, error) {
	if !t.On("proxyjump") {
		return nil, nil
	}
	var hops []*Target
	for hop := range strings.SplitSeq(t.expand(t.Get("proxyjump")), ",") {
		u, err := parseHop(hop)
		if err != nil || u.Hostname() == "" {
			return nil, fmt.Errorf("%s: %q is not [user@]host[:port]", t.settings["proxyjump"].place, hop)
		}
		port := 0
		if u.Port() != "" {
			if port, err = parsePort(u.Port()); err != nil {
				return nil, fmt.Errorf("%s: %w", t.settings["proxyjump"].place, err)
			}
		}
		hops = append(hops, t.config.Resolve(u.Hostname(), u.User.Username(), port))
	}
	return hops, nil
}
