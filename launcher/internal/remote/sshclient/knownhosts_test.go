package sshclient

import (
	"strings"
	"testing"

	"golang.org/x/crypto/ssh/knownhosts"
)

func FuzzKnownHosts(f *testing.F) {
	f.Add("@revoked * t AAAA\n|1|x|y t AAAA\n[a]:2,!b* t AAAA", "a")
	f.Add("", strings.Repeat("long.", 50))
	f.Fuzz(func(t *testing.T, text, name string) {
		file := parseKnownHosts(text+"\n"+knownhosts.HashHostname(name)+" type last", "known_hosts")
		found := file.find(nil, name)
		for _, r := range found {
			_, _ = r.key()
		}
		if len(found) == 0 || found[len(found)-1].encoded != "last" {
			t.Errorf("the hashed line for %q was not found", name)
		}
	})
}
