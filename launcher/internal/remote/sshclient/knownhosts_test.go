package sshclient

import (
	"crypto/ed25519"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
)

func FuzzKnownHosts(f *testing.F) {
	key, err := ssh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize))
	if err != nil {
		f.Fatal(err)
	}
	f.Add("@revoked * t AAAA\n|1|x|y t AAAA\n[a]:2,!b*,!*,! t AAAA\n@\r")
	f.Fuzz(func(t *testing.T, text string) {
		if len(text) > 4096 { // a line may be too long
			t.Skip()
		}
		file, err := parseHostsFile(text+"\nlast "+string(ssh.MarshalAuthorizedKey(key)), "known_hosts")
		if err != nil {
			t.Fatal(err)
		}
		found := file.plain.keysFor("last:22")
		if want := strings.Count(text, "\n") + 2; len(found) == 0 || found[len(found)-1].Line != want {
			t.Errorf("found %v, want the key on line %d", found, want)
		}
	})
}
