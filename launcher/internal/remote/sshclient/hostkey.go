package sshclient

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/gorun-hpc/gorun/launcher/internal/remote/sshconfig"
)

var hostKeyAlgorithms = []string{
	ssh.KeyAlgoED25519, ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521,
	ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256,
	ssh.CertAlgoED25519v01, ssh.CertAlgoECDSA256v01, ssh.CertAlgoECDSA384v01, ssh.CertAlgoECDSA521v01,
	ssh.CertAlgoRSASHA512v01, ssh.CertAlgoRSASHA256v01,
}

// trust is what the known_hosts files say of one host.
type trust struct {
	client   *Client
	target   *sshconfig.Target
	host     string // what a certificate must name
	name     string // host, with the port if that is not 22
	userFile string // where a new key goes
	records  []*record
	portless []*record // for host on port 22: they can vouch for a key, but don't make another one "changed"
	revoked  []*record
}

func (c *Client) trustIn(t *sshconfig.Target) (*trust, error) {
	tr := &trust{client: c, target: t, host: strings.ToLower(cmp.Or(t.Get("hostkeyalias"), t.HostName()))}
	tr.name = tr.host
	if t.Port() != 22 && t.Get("hostkeyalias") == "" {
		tr.name = fmt.Sprintf("[%s]:%d", tr.host, t.Port())
	}
	paths := t.Paths("userknownhostsfile", "~/.ssh/known_hosts", "~/.ssh/known_hosts2")
	if len(paths) > 0 {
		tr.userFile = paths[0]
	}
	for _, path := range append(paths, t.Paths("globalknownhostsfile", "/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2")...) {
		file, err := c.knownHosts.get(path, readKnownHosts)
		if err != nil {
			return nil, Errorf(Final, "reading known hosts: %v", err)
		}
		tr.records = file.find(tr.records, tr.name)
		if tr.name != tr.host && len(tr.records) == 0 {
			tr.portless = file.find(tr.portless, tr.host)
		}
		tr.revoked = append(tr.revoked, file.revoked...)
	}
	return tr, nil
}

// vouching returns the records that can make a key acceptable.
func (tr *trust) vouching() []*record {
	if len(tr.records) > 0 {
		return tr.records
	}
	return tr.portless
}

// algorithms puts first the kinds of key that can be checked, since a server shows only one of its keys.
func (tr *trust) algorithms() []string {
	rank := map[string]int{}
	for _, r := range tr.vouching() {
		if r.authority {
			for _, name := range hostKeyAlgorithms {
				if strings.Contains(name, "-cert-") {
					rank[name] = 2
				}
			}
		} else if key, err := r.key(); err == nil && key.Type() == ssh.KeyAlgoRSA {
			rank[ssh.KeyAlgoRSASHA512], rank[ssh.KeyAlgoRSASHA256] = 1, 1
		} else if err == nil {
			rank[key.Type()] = 1
		}
	}
	return slices.SortedStableFunc(slices.Values(tr.target.Algorithms("hostkeyalgorithms", hostKeyAlgorithms)),
		func(a, b string) int { return rank[b] - rank[a] })
}

// check is an ssh.HostKeyCallback.
func (tr *trust) check(_ string, _ net.Addr, key ssh.PublicKey) error {
	cert, _ := key.(*ssh.Certificate)
	if cert != nil {
		key = cert.Key
	}
	for _, r := range tr.revoked {
		if r.holds(key) || cert != nil && (r.holds(cert) || r.holds(cert.SignatureKey)) {
			return Errorf(Final, "host key is revoked at %s:%d; ask the cluster's administrator", r.file, r.line)
		}
	}
	var certErr error
	for _, r := range tr.vouching() {
		if !r.authority && r.holds(key) {
			return nil
		}
		if r.authority && cert != nil && r.holds(cert.SignatureKey) {
			if certErr = tr.checkCertificate(cert); certErr == nil {
				return nil
			}
		}
	}
	if address, _ := netip.ParseAddr(tr.host); tr.target.On("nohostauthenticationforlocalhost") &&
		!tr.target.On("proxyjump") && (address.IsLoopback() || tr.host == "localhost") {
		return nil
	}
	for _, r := range tr.records {
		if _, err := r.key(); err == nil && !r.authority {
			return ChangedKey(tr.name, r.file, r.line)
		}
	}
	switch {
	case certErr != nil:
		return Errorf(Final, "host key certificate is not valid (%v); ask the cluster's administrator to renew it", certErr)
	case tr.target.Is("stricthostkeychecking", "accept-new", "no", "off", "false"):
		return tr.remember(key)
	}
	return ErrUnknownKey
}

func (tr *trust) checkCertificate(cert *ssh.Certificate) error {
	if cert.CertType != ssh.HostCert {
		return Errorf(Final, "it is a user's certificate")
	}
	return new(ssh.CertChecker).CheckCert(tr.host, cert)
}

// remember adds a key to the user's file. As with ssh, a file that can't be written does not stop the login.
func (tr *trust) remember(key ssh.PublicKey) error {
	if tr.userFile == "" || tr.userFile == os.DevNull {
		return nil
	}
	first, _ := tr.client.accepted.get(tr.userFile+"\x00"+tr.name, func(string) (ssh.PublicKey, error) {
		name := tr.name
		if tr.target.On("hashknownhosts") {
			name = knownhosts.HashHostname(name)
		}
		tr.client.appending.Lock()
		defer tr.client.appending.Unlock()
		return key, appendLine(tr.userFile, name+" "+string(ssh.MarshalAuthorizedKey(key)))
	})
	if !sameKey(first, key) {
		return Errorf(Final, "host key has changed since it was added to %s a moment ago; someone may be intercepting the connection", tr.userFile)
	}
	return nil
}

func appendLine(path, line string) error {
	_ = os.Mkdir(filepath.Dir(path), 0o700)
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	last := []byte{'\n'}
	if info, err := file.Stat(); err == nil && info.Size() > 0 {
		_, _ = file.ReadAt(last, info.Size()-1)
	}
	if last[0] != '\n' {
		line = "\n" + line
	}
	_, err = file.WriteString(line)
	return err
}
