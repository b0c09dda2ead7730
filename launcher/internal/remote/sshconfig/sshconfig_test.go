package sshconfig

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func save(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func load(t *testing.T, text string) *Config {
	t.Helper()
	c, err := Load(save(t, text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestFileSavedOnWindows(t *testing.T) {
	target := load(t, "\ufeffHost a\r\n\tPort 2200\r\n\tUser ada").Resolve("a", "", 0)
	if target.Port() != 2200 || target.User() != "ada" {
		t.Errorf("got port %d and user %q", target.Port(), target.User())
	}
}

func TestUsersFileAndItsIncludes(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	dir := filepath.Dir(save(t, "Include more\nIdentityFile ~/key"))
	if os.Symlink(dir, home+"/.ssh") != nil || os.Symlink(save(t, "Port 2200"), dir+"/more") != nil {
		t.Fatal("can't link the files")
	}
	c, err := Load("")
	if err != nil {
		t.Fatal(err)
	}
	if target := c.Resolve("a", "", 0); target.Port() != 2200 || target.Paths("identityfile")[0] != home+"/key" {
		t.Errorf("got port %d and keys %q", target.Port(), target.Paths("identityfile"))
	}
}

func TestUnclearLinesAreLeftToOpenSSHWithTheirPlace(t *testing.T) {
	loop := save(t, "Include ${LOOP} ${LOOP}")
	t.Setenv("LOOP", loop)
	for text, want := range map[string]string{
		"\nPort 99999": `config:2: "99999" is not a port`, "User": `config:1: "User" has no value`, `User "a`: "config:1: a quote",
		"Include " + loop: "include each other", "Include [": "config:1", "RefuseConnection retired": "RefuseConnection (",
	} {
		if got := load(t, text).Resolve("a", "", 0).Unsupported(); !strings.Contains(got, want) {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestAlgorithms(t *testing.T) {
	for list, want := range map[string][]string{
		"+x": {"a1", "a2", "b"}, "-a*": {"b"}, "^b": {"b", "a1", "a2"}, "x,b,a2": {"b", "a2"}, "x": nil,
	} {
		if got := load(t, "Ciphers "+list).Resolve("a", "", 0).Algorithms("ciphers", []string{"a1", "a2", "b"}); !slices.Equal(got, want) {
			t.Errorf("%s gives %q, want %q", list, got, want)
		}
	}
}

func TestJumps(t *testing.T) {
	hops, err := load(t, "ProxyJump ada@gate:2200,ssh://[::1]").Resolve("a", "", 0).Jumps()
	if err != nil || len(hops) != 2 || hops[0].User() != "ada" || hops[0].Port() != 2200 || hops[1].HostName() != "::1" {
		t.Errorf("got %v, %v", hops, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("Host a* !b\n Port=22\nMatch !host a exec \"x y\" final\n ProxyJump u@[::1]:2,%h\n Ciphers ^a*\n IdentityFile ~/%C")
	f.Fuzz(func(t *testing.T, text string) {
		c := &Config{named: map[string][]int{}}
		c.parse(text, "config", "", nil, maxDepth) // at this depth, no Include is read
		target := c.Resolve("a", "", 0)
		_, _ = target.Jumps()
		target.Paths("identityfile")
		target.ControlPaths()
		target.Algorithms("ciphers", []string{"a"})
		if port := target.Port(); port < 1 || port > 65535 {
			t.Errorf("port %d", port)
		}
	})
}

func TestOnlyStarAndQuestionMarkAreWildcards(t *testing.T) {
	for _, test := range []struct {
		pattern, name string
		want          bool
	}{
		{"n?-*", "n1-", true}, {"n?", "n", false}, {"*.a*b", "x.ab.ab", true},
		{"n[1]", "n[1]", true}, {"n[1]", "n1", false}, {"n[", "n[", true},
		{`DOMAIN\*`, `DOMAIN\me`, true}, {"*", "a/b", true}, {"a?b/*", "a/b/c", true},
	} {
		if got := match(test.pattern, test.name); got != test.want {
			t.Errorf("match(%q, %q) is %v", test.pattern, test.name, got)
		}
	}
}
