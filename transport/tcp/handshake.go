package tcp

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
)

// The handshake has fixed sizes throughout:
//
//	dialler:    magic, its rank, the rank it wants, a nonce
//	acceptor:   a nonce, its proof
//	dialler:    its proof
//	lower rank: one byte, which says whether this socket is the one that the pair will use
//
// For a stream, the magic holds the stream's number, and trialBytes of zeros follow the dialler's proof. The last byte
// then comes from the acceptor, and says that it has kept the socket.
//
// A proof is an HMAC under the job's secret of the prover's role, the greeting and the acceptor's nonce.

// magic ends with the version of the handshake, and of everything that the library sends after it.
const magic = "gorun\x00\x00\x04"

const (
	streamAt   = len(magic) - 2
	nonceBytes = 16
)

type greeting [len(magic) + 8 + nonceBytes]byte

func (g *greeting) stream() int { return int(g[streamAt]) }
func (g *greeting) from() int   { return int(binary.LittleEndian.Uint32(g[len(magic):])) }
func (g *greeting) to() int     { return int(binary.LittleEndian.Uint32(g[len(magic)+4:])) }

var errNotOurRank = errors.New("what answered is not that rank of this job, or was built with an incompatible version of the library")

func (n *Network) proof(role string, g *greeting, nonce []byte) []byte {
	mac := hmac.New(sha256.New, n.config.Secret)
	mac.Write([]byte(role))
	mac.Write(g[:])
	mac.Write(nonce)
	return mac.Sum(nil)
}

// dialHandshake is the dialler's half of the handshake. stream is 0 for the pair's main socket.
func (n *Network) dialHandshake(socket net.Conn, peer, stream int) error {
	var g greeting
	copy(g[:], magic)
	g[streamAt] = byte(stream)
	binary.LittleEndian.PutUint32(g[len(magic):], uint32(n.config.Rank))
	binary.LittleEndian.PutUint32(g[len(magic)+4:], uint32(peer))
	rand.Read(g[len(g)-nonceBytes:])
	if _, err := socket.Write(g[:]); err != nil {
		return err
	}
	var reply [nonceBytes + sha256.Size]byte
	if _, err := io.ReadFull(socket, reply[:]); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%w: %w", errNotOurRank, err)
	} else if err != nil {
		return err
	}
	nonce := reply[:nonceBytes]
	if !hmac.Equal(reply[nonceBytes:], n.proof("acceptor", &g, nonce)) {
		return errNotOurRank
	}
	_, err := socket.Write(n.proof("dialler", &g, nonce))
	return err
}

func (n *Network) readGreeting(socket net.Conn) (*greeting, error) {
	g := new(greeting)
	if _, err := io.ReadFull(socket, g[:]); err != nil {
		return nil, err
	}
	want := []byte(magic)
	want[streamAt] = min(g[streamAt], maxStreams)
	if !bytes.HasPrefix(g[:], want) || g.to() != n.config.Rank || g.from() == g.to() || g.from() >= n.config.Size {
		return nil, errNotOurRank
	}
	return g, nil
}

// acceptHandshake is the acceptor's half, after it has read the greeting.
func (n *Network) acceptHandshake(socket net.Conn, g *greeting) error {
	nonce := make([]byte, nonceBytes)
	rand.Read(nonce)
	if _, err := socket.Write(append(nonce, n.proof("acceptor", g, nonce)...)); err != nil {
		return err
	}
	var proof [sha256.Size]byte
	if _, err := io.ReadFull(socket, proof[:]); err != nil {
		return err
	}
	if !hmac.Equal(proof[:], n.proof("dialler", g, nonce)) {
		return errNotOurRank
	}
	return nil
}

// chooseSocket decides whether the pair uses an authenticated socket. Both ranks may have dialled, each at several
// addresses, so the lower rank picks the first socket and tells the other.
func (n *Network) chooseSocket(c *conn, socket net.Conn) error {
	var keep [1]byte
	if n.config.Rank > c.peer {
		if _, err := io.ReadFull(socket, keep[:]); err != nil {
			return err
		}
	} else {
		if c.chosen.CompareAndSwap(false, true) {
			keep[0] = 1
		}
		_, _ = socket.Write(keep[:]) // if the socket is broken, the first read reports that
	}
	if keep[0] == 1 {
		n.adopt(c, socket)
	}
	return nil
}
