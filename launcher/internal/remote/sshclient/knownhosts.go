package sshclient

import (
	"bytes"
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"io/fs"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/gorun-hpc/gorun/launcher/internal/remote/sshconfig"
)

const maxKnownHostsSize = 256 << 20

// knownHosts is one known_hosts file, indexed. The knownhosts package scans a whole file for each
// question, and can't say which types of key to ask a server for.
type knownHosts struct {
	named     map[string][]*record
	patterned []*record
	hashed    []hashedRecord
	revoked   []*record
}

// A record is one line of the file.
type record struct {
	file      string
	line      int
	authority bool
	patterns  []string
	encoded   string // the key, parsed only if the line is needed
}

func (r *record) key() (ssh.PublicKey, error) {
	wire, err := base64.StdEncoding.DecodeString(r.encoded)
	if err != nil {
		return nil, err
	}
	return ssh.ParsePublicKey(wire)
}

func (r *record) holds(key ssh.PublicKey) bool {
	own, err := r.key()
	return err == nil && sameKey(own, key)
}

func sameKey(a, b ssh.PublicKey) bool { return bytes.Equal(a.Marshal(), b.Marshal()) }

// A hashedRecord names its host by an HMAC-SHA1. Every one must be tried for every host, so the
// padded keys are worked out once, and a trial allocates nothing.
type hashedRecord struct {
	*record
	inner, outer [sha1.BlockSize]byte
	sum          []byte
}

func parseHashed(field string, r *record) (hashedRecord, bool) {
	saltText, sumText, _ := strings.Cut(field, "|")
	salt, saltErr := base64.StdEncoding.DecodeString(saltText)
	sum, sumErr := base64.StdEncoding.DecodeString(sumText)
	h := hashedRecord{record: r, sum: sum}
	copy(h.inner[:], salt)
	for i, b := range h.inner {
		h.inner[i], h.outer[i] = b^0x36, b^0x5c
	}
	return h, saltErr == nil && sumErr == nil && len(salt) == sha1.Size
}

func (h *hashedRecord) names(host string) bool {
	var space [2 * sha1.BlockSize]byte
	sum := sha1.Sum(append(append(space[:0], h.inner[:]...), host...))
	sum = sha1.Sum(append(append(space[:0], h.outer[:]...), sum[:]...))
	return bytes.Equal(sum[:], h.sum)
}

func readKnownHosts(path string) (*knownHosts, error) {
	text, err := sshconfig.ReadText(path, maxKnownHostsSize)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	return parseKnownHosts(text, path), nil
}

// parseKnownHosts skips lines that make no sense, as ssh does.
func parseKnownHosts(text, path string) *knownHosts {
	k := &knownHosts{named: map[string][]*record{}}
	for i, line := range strings.Split(text, "\n") {
		fields, marker := strings.Fields(line), ""
		if len(fields) > 0 && fields[0][0] == '@' {
			marker, fields = fields[0], fields[1:]
		}
		if len(fields) < 3 || fields[0][0] == '#' {
			continue
		}
		r := &record{file: path, line: i + 1, authority: marker == "@cert-authority", encoded: fields[2]}
		hash, isHashed := strings.CutPrefix(fields[0], "|1|")
		switch {
		case marker == "@revoked":
			k.revoked = append(k.revoked, r)
		case marker != "" && !r.authority:
		case isHashed:
			if h, ok := parseHashed(hash, r); ok {
				k.hashed = append(k.hashed, h)
			}
		case strings.ContainsAny(fields[0], "*?!"):
			r.patterns = strings.Split(strings.ToLower(fields[0]), ",")
			k.patterned = append(k.patterned, r)
		default:
			for name := range strings.SplitSeq(strings.ToLower(fields[0]), ",") {
				k.named[name] = append(k.named[name], r)
			}
		}
	}
	return k
}

// find appends the records for a name, written as in the file: "host" or "[host]:port".
func (k *knownHosts) find(found []*record, name string) []*record {
	found = append(found, k.named[name]...)
	for _, r := range k.patterned {
		if sshconfig.MatchList(r.patterns, name) {
			found = append(found, r)
		}
	}
	for i := range k.hashed {
		if k.hashed[i].names(name) {
			found = append(found, k.hashed[i].record)
		}
	}
	return found
}
