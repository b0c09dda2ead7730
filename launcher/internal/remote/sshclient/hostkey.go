package sshclient

import (
	"bytes"
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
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
	host     string
	address  string // host:port
	name     string // as a file has it: host, with the port if that is not 22
	userFile string // where a new key goes
	files    []*hostsFile

	keys        []knownhosts.KnownKey
	authorities []knownhosts.KnownKey
	portless    bool // the keys were found under port 22, so they can accept a key but can't show that it has changed
}

func (c *Client) trustIn(t *sshconfig.Target) (*trust, error) {
	host, port := t.HostName(), t.Port()
	if alias := t.Get("hostkeyalias"); strings.ContainsAny(alias, "[]:") {
		return nil, Errorf(Unsupported, "the built-in SSH client can't look up a HostKeyAlias such as %s", alias)
	} else if alias != "" {
		host, port = alias, 22
	}
	tr := &trust{client: c, target: t, host: strings.ToLower(host)}
	tr.address = net.JoinHostPort(tr.host, strconv.Itoa(port))
	tr.name = knownhosts.Normalize(tr.address)
	paths := t.Paths("userknownhostsfile", "~/.ssh/known_hosts", "~/.ssh/known_hosts2")
	if len(paths) > 0 {
		tr.userFile = paths[0]
	}
	for _, path := range append(paths, t.Paths("globalknownhostsfile", "/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2")...) {
		file, err := c.hostsFiles.get(path, readHostsFile)
		if err != nil {
			return nil, err
		}
		tr.files = append(tr.files, file)
	}
	tr.search(strconv.Itoa(port))
	if port == 22 {
		return tr, nil
	}
	if slices.ContainsFunc(tr.files, func(f *hostsFile) bool { return f.anyPort }) {
		tr.search("*")
	}
	tr.portless = len(tr.keys) == 0
	if tr.portless {
		tr.search("22")
	}
	return tr, nil
}

func (tr *trust) search(port string) {
	address := net.JoinHostPort(tr.host, port)
	for _, file := range tr.files {
		tr.keys = append(tr.keys, file.plain.keysFor(address)...)
		tr.authorities = append(tr.authorities, file.marked.keysFor(address)...)
	}
}

// algorithms puts first the kinds of key that can be checked, since a server shows only one of its keys.
func (tr *trust) algorithms() []string {
	rank := map[string]int{}
	for _, known := range tr.keys {
		rank[known.Key.Type()] = 1
	}
	rank[ssh.KeyAlgoRSASHA512], rank[ssh.KeyAlgoRSASHA256] = rank[ssh.KeyAlgoRSA], rank[ssh.KeyAlgoRSA]
	for _, name := range hostKeyAlgorithms {
		if len(tr.authorities) > 0 && strings.Contains(name, "-cert-") {
			rank[name] = 2
		}
	}
	return slices.SortedStableFunc(slices.Values(tr.target.Algorithms("hostkeyalgorithms", hostKeyAlgorithms)),
		func(a, b string) int { return rank[b] - rank[a] })
}

// check is an ssh.HostKeyCallback. As with ssh, a certificate that is not valid still counts as a plain key.
func (tr *trust) check(_ string, _ net.Addr, key ssh.PublicKey) error {
	cert, _ := key.(*ssh.Certificate)
	if cert != nil {
		key = cert.Key
	}
	if err := tr.checkRevoked(key); err != nil {
		return err
	}
	var certErr error
	if cert != nil {
		if err := tr.checkRevoked(cert.SignatureKey); err != nil {
			return err
		}
		certErr = tr.checkCertificate(cert)
		if certErr == nil {
			return nil
		}
	}
	switch {
	case holds(tr.keys, key), tr.isExempt():
		return nil
	case len(tr.keys) > 0 && !tr.portless:
		return ChangedKey(tr.name, tr.keys[0].Filename, tr.keys[0].Line)
	case cert != nil && holds(tr.authorities, cert.SignatureKey):
		return Errorf(Final, "host key certificate is not valid (%v); ask the cluster's administrator to renew it", certErr)
	case tr.target.Is("stricthostkeychecking", "accept-new", "no", "off", "false"):
		return tr.remember(key)
	}
	return ErrUnknownKey
}

func (tr *trust) checkRevoked(key ssh.PublicKey) error {
	for _, file := range tr.files {
		if found, ok := errors.AsType[*knownhosts.RevokedError](file.marked.check(tr.address, key)); ok {
			return Errorf(Final, "host key is revoked at %s:%d; ask the cluster's administrator", file.marked.path, found.Revoked.Line)
		}
	}
	return nil
}

func (tr *trust) checkCertificate(cert *ssh.Certificate) error {
	checker := ssh.CertChecker{IsHostAuthority: func(key ssh.PublicKey, _ string) bool { return holds(tr.authorities, key) }}
	return checker.CheckHostKey(tr.address, nil, cert)
}

func (tr *trust) isExempt() bool {
	address, _ := netip.ParseAddr(tr.host)
	return tr.target.On("nohostauthenticationforlocalhost") && !tr.target.On("proxyjump") && (address.IsLoopback() || tr.host == "localhost")
}

func holds(list []knownhosts.KnownKey, key ssh.PublicKey) bool {
	return slices.ContainsFunc(list, func(known knownhosts.KnownKey) bool { return sameKey(known.Key, key) })
}

func sameKey(a, b ssh.PublicKey) bool { return bytes.Equal(a.Marshal(), b.Marshal()) }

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
		return Errorf(Final, "host key has changed since it was added to %s a moment ago; "+
			"someone may be intercepting the connection", tr.userFile)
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
