package sshclient

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/remote/sshconfig"
)

const maxKnownHostsSize = 256 << 20

// A hostsFile is a known_hosts file in two parts, because the knownhosts package would report an
// authority's key as one of the host's own.
type hostsFile struct {
	plain   database
	marked  database // the @cert-authority and @revoked lines
	anyPort bool     // a pattern has the port "*"
}

// A database is some of a file's lines, as the knownhosts package has read them.
type database struct {
	path     string
	callback ssh.HostKeyCallback
}

func (d database) check(address string, key ssh.PublicKey) error {
	return d.callback(address, &net.TCPAddr{}, key)
}

// noKey equals no key, so that its refusal lists all those that would do.
type noKey struct{ ssh.PublicKey }

func (noKey) Marshal() []byte { return nil }

// keysFor goes through every line, at the cost of an HMAC for each hashed one.
func (d database) keysFor(address string) []knownhosts.KnownKey {
	refusal, ok := errors.AsType[*knownhosts.KeyError](d.check(address, noKey{}))
	if !ok {
		return nil
	}
	for i := range refusal.Want {
		refusal.Want[i].Filename = d.path
	}
	return refusal.Want
}

func readHostsFile(path string) (*hostsFile, error) {
	text, err := sshconfig.ReadText(path, maxKnownHostsSize)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		return nil, Errorf(Final, "reading known hosts: %v", err)
	}
	f, err := parseHostsFile(text, path)
	if err != nil {
		return nil, Errorf(Unsupported, "the built-in SSH client can't read %s (%v)", path, err)
	}
	return f, nil
}

func parseHostsFile(text, path string) (*hostsFile, error) {
	var plain, marked strings.Builder
	for line := range strings.Lines(text) {
		fields, part, hosts := strings.Fields(line), &plain, 0
		if len(fields) > 0 && fields[0][0] == '@' {
			part, hosts = &marked, 1
		}
		if len(fields) > hosts {
			fields[hosts] = respell(fields[hosts])
			part.WriteString(strings.Join(fields, " "))
		}
		plain.WriteByte('\n') // both parts keep the file's line numbers
		marked.WriteByte('\n')
	}
	f := &hostsFile{anyPort: strings.Contains(plain.String(), "]:*") || strings.Contains(marked.String(), "]:*")}
	var plainErr, markedErr error
	f.plain, plainErr = newDatabase(plain.String(), path)
	f.marked, markedErr = newDatabase(marked.String(), path)
	return f, errors.Join(plainErr, markedErr)
}

// respell makes a list of hosts mean to the knownhosts package what it means to ssh, where case does
// not count, a last * may stand for nothing, and a pattern such as * also covers "[host]:port".
func respell(hosts string) string {
	if hosts[0] == '|' { // hashed
		return hosts
	}
	patterns := strings.Split(strings.ToLower(hosts), ",")
	for _, pattern := range patterns {
		if !strings.HasSuffix(pattern, "*") {
			continue
		}
		body := strings.TrimPrefix(pattern, "!")
		if strings.Trim(body, "*") != "" {
			patterns = append(patterns, strings.TrimRight(pattern, "*"))
		}
		if body[0] == '*' && !strings.ContainsAny(body, "[]") {
			patterns = append(patterns, strings.TrimSuffix(pattern, body)+"["+body+"]:*")
		}
	}
	return strings.Join(patterns, ",")
}

func newDatabase(text, path string) (database, error) {
	// The package reads only files, and refuses one that has bad lines and no good one.
	const forNoHost = "!* ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\n"
	fd, err := unix.MemfdCreate("known_hosts", unix.MFD_CLOEXEC)
	if err != nil {
		return database{}, err
	}
	file := os.NewFile(uintptr(fd), fmt.Sprint("/proc/self/fd/", fd))
	defer file.Close()
	if _, err := file.WriteString(text + forNoHost); err != nil {
		return database{}, err
	}
	callback, err := knownhosts.New(file.Name())
	return database{path, callback}, err
}
