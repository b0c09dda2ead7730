package sshclient

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/gorun-hpc/gorun/launcher/internal/remote/sshconfig"
)

const maxKeyFileSize = 1 << 20

var defaultIdentities = []string{"~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa", "~/.ssh/id_ed25519_sk", "~/.ssh/id_ecdsa_sk"}

// An identity is what an IdentityFile and the files beside it hold. Any part may be missing.
type identity struct {
	public ssh.PublicKey
	signer ssh.Signer
	cert   *ssh.Certificate
}

// readIdentity returns an error, beside the public parts, if there is no private key that it can use.
func readIdentity(path string) (identity, error) {
	var id identity
	text, err := sshconfig.ReadText(path, maxKeyFileSize)
	if err == nil {
		id.signer, err = ssh.ParsePrivateKey([]byte(text))
	}
	if locked, ok := errors.AsType[*ssh.PassphraseMissingError](err); ok {
		id.public = locked.PublicKey
	} else if err == nil {
		id.public = id.signer.PublicKey()
	}
	// The public half alone selects one of the agent's keys.
	for _, name := range []string{path, path + ".pub"} {
		if id.public == nil {
			id.public, _ = readPublicKey(name)
		}
	}
	beside, _ := readPublicKey(path + "-cert.pub")
	id.cert, _ = beside.(*ssh.Certificate)
	return id, err
}

func readPublicKey(path string) (ssh.PublicKey, error) {
	text, err := sshconfig.ReadText(path, maxKeyFileSize)
	if err != nil {
		return nil, err
	}
	key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(text))
	return key, err
}

// agentKeys connects to an ssh-agent until the client closes.
func (c *Client) agentKeys(socket string) ([]ssh.Signer, error) {
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(c.lifetime, func() { _ = conn.Close() })
	return agent.NewClient(conn).Signers()
}

// agentSocket returns where the target's ssh-agent listens, or "".
func agentSocket(t *sshconfig.Target) string {
	paths := t.Paths("identityagent", "SSH_AUTH_SOCK")
	switch {
	case len(paths) == 0:
		return ""
	case paths[0] == "SSH_AUTH_SOCK", strings.HasPrefix(paths[0], "$"):
		return os.Getenv(strings.TrimPrefix(paths[0], "$"))
	}
	return paths[0]
}

// MayHaveKeys reports whether there is an ssh-agent or a key file to log in to a target with. It reads neither.
func MayHaveKeys(t *sshconfig.Target) bool {
	if t.Is("pubkeyauthentication", "no", "false") {
		return false
	}
	return slices.ContainsFunc(append(t.Paths("identityfile", defaultIdentities...), agentSocket(t)), func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	})
}

// A login is one attempt to prove who the user is.
type login struct {
	target            *sshconfig.Target
	signers           []ssh.Signer
	notes             []string // about keys that could not be offered
	hasUnknownKeyType bool     // one of those keys has a type that only OpenSSH may know
	methods           []string // the methods that the server allows; nil until it has listed them
}

// gather finds the keys to offer, in OpenSSH's order: certificates, named keys that the agent holds,
// the agent's other keys, and key files.
func (l *login) gather(c *Client) {
	t := l.target
	var held, named, files []ssh.Signer
	if socket := agentSocket(t); socket != "" {
		var err error
		if held, err = c.agents.get(socket, c.agentKeys); err != nil {
			l.notes = append(l.notes, "ssh-agent does not answer at "+socket)
		}
	}
	var certs []*ssh.Certificate
	for _, path := range t.Paths("certificatefile") {
		key, _ := c.publicKeys.get(path, readPublicKey)
		if cert, ok := key.(*ssh.Certificate); ok {
			certs = append(certs, cert)
		} else {
			l.notes = append(l.notes, path+" holds no certificate")
		}
	}
	for _, path := range t.Paths("identityfile", defaultIdentities...) {
		id, err := c.identities.get(path, readIdentity)
		if id.cert != nil {
			certs = append(certs, id.cert)
		}
		before := len(named)
		for _, signer := range held {
			if id.public != nil && sameKey(bare(signer.PublicKey()), id.public) {
				named = append(named, signer)
			}
		}
		switch {
		case id.signer != nil:
			// Signing here saves a round trip to the agent, which serves one host at a time.
			if len(named) > before {
				named = slices.Insert(named, before, id.signer)
			}
			files = append(files, id.signer)
		case len(named) == before:
			l.noteUnusable(path, err)
		}
	}
	keys := slices.Concat(named, held, files)
	if t.On("identitiesonly") {
		keys = slices.Concat(named, files)
	}
	for _, cert := range certs {
		for _, key := range slices.Concat(files, held) {
			if signer, err := ssh.NewCertSigner(cert, key); err == nil {
				l.offer(signer)
			}
		}
	}
	for _, key := range keys {
		l.offer(key)
	}
}

// bare returns a key without any certificate round it.
func bare(key ssh.PublicKey) ssh.PublicKey {
	parsed, _ := ssh.ParsePublicKey(key.Marshal())
	if cert, ok := parsed.(*ssh.Certificate); ok {
		return cert.Key
	}
	return key
}

// offer adds a key once only, because servers count failures.
func (l *login) offer(signer ssh.Signer) {
	if !slices.ContainsFunc(l.signers, func(s ssh.Signer) bool { return sameKey(s.PublicKey(), signer.PublicKey()) }) {
		l.signers = append(l.signers, signer)
	}
}

func (l *login) noteUnusable(path string, err error) {
	_, locked := errors.AsType[*ssh.PassphraseMissingError](err)
	_, unreadable := errors.AsType[*fs.PathError](err)
	switch {
	case errors.Is(err, fs.ErrNotExist) && l.target.Get("identityfile") == "":
	case locked:
		l.notes = append(l.notes, fmt.Sprintf("%s needs a passphrase, so load it with ssh-add", path))
	case unreadable:
		l.notes = append(l.notes, err.Error())
	default:
		l.notes = append(l.notes, fmt.Sprintf("the built-in client can't use %s (%v)", path, err))
		l.hasUnknownKeyType = true
	}
}

// step is an ssh.ClientAuthCallback. It offers the keys once.
func (l *login) step(c *Client, state *ssh.ClientAuthContext) (ssh.AuthMethod, error) {
	first := l.methods == nil
	l.methods = append([]string{}, state.AllowedMethods...)
	if first && !l.target.Is("pubkeyauthentication", "no", "false") {
		l.gather(c)
	}
	// After a partial success the server may want a second key, and declines the one that it has seen.
	if len(l.signers) == 0 || !slices.Contains(l.methods, "publickey") || slices.Contains(state.TriedMethods, "publickey") ||
		len(state.PartialSuccessMethods) >= len(l.signers) {
		return nil, nil
	}
	return ssh.PublicKeys(l.signers...), nil
}

// refusal explains a login that failed with err.
func (l *login) refusal(err error) error {
	t := l.target
	kind, notes := Final, l.notes
	if l.hasUnknownKeyType {
		kind = Unsupported
	}
	for method, key := range map[string]string{"gssapi-with-mic": "gssapiauthentication", "hostbased": "hostbasedauthentication"} {
		if slices.Contains(l.methods, method) && t.On(key) {
			kind = Unsupported
		}
	}
	switch text := strings.ToLower(err.Error()); {
	case strings.Contains(text, "too many authentication failures"):
		notes = append(notes, "the server stopped after too many keys, so name the right one with IdentityFile and IdentitiesOnly")
	case !strings.Contains(text, "unable to authenticate"):
		notes = append(notes, explain(err).Error())
	}
	if len(l.signers) == 0 {
		notes = append(notes, "there was no key to offer")
	}
	return Refused(kind, t.User(), strings.Join(l.methods, ","), notes...)
}

// Refused is the failure for a login that a server, which allows the given methods, turned down.
func Refused(kind Kind, user, methods string, notes ...string) error {
	return Errorf(kind, "SSH authentication as %s failed: permission denied (%s); %s", user, methods,
		strings.Join(append(notes, "gorun never asks for a password, so authorize a key with ssh-copy-id"), "; "))
}
