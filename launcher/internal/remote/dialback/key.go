// Package dialback lets an agent call the launcher, where whatever started it gives no private stream.
//
// The stream is TLS 1.3, and each end knows the other by its public key alone. The agent learns the
// launcher's from an invitation, which holds no secret. The launcher learns the agent's from the
// starter's output or, where there is none, makes that key itself and hands it over in private.
package dialback

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"math/big"
	"time"
)

// handshakeTimeout bounds the time for which an unauthenticated peer can hold either end.
const handshakeTimeout = 20 * time.Second

// A Key identifies one end of a stream.
type Key struct{ private ed25519.PrivateKey }

// NewKey returns a random key.
func NewKey() Key {
	_, private, _ := ed25519.GenerateKey(rand.Reader) // never fails
	return Key{private}
}

// ParseKey reads what Secret returned.
func ParseKey(secret string) (Key, error) {
	seed, err := hex.DecodeString(secret)
	if err != nil || len(seed) != ed25519.SeedSize {
		return Key{}, errors.New("the key for calling gorun back is damaged")
	}
	return Key{ed25519.NewKeyFromSeed(seed)}, nil
}

// ID returns the public half, which anybody may see.
func (k Key) ID() string { return hex.EncodeToString(k.private.Public().(ed25519.PublicKey)) }

// Secret returns the whole key. It must never stand in an argument list.
func (k Key) Secret() string { return hex.EncodeToString(k.private.Seed()) }

// config suits both ends. TLS proves that the peer holds its certificate's key; which key that is, is the caller's to check.
func (k Key) config() (*tls.Config, error) {
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, k.private.Public(), k.private)
	return &tls.Config{
		Certificates:           []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: k.private}},
		MinVersion:             tls.VersionTLS13,
		ClientAuth:             tls.RequireAnyClientCert,
		InsecureSkipVerify:     true, // there is no authority, name or date to verify
		SessionTicketsDisabled: true,
	}, err
}

func peerID(state tls.ConnectionState) string {
	public, _ := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey)
	return hex.EncodeToString(public)
}
