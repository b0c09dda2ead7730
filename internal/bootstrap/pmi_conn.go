package bootstrap

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/pmi"
)

// pmiTaken records that this process has used its PMI descriptor, whose number may by now belong to another file.
var pmiTaken atomic.Bool

// A pmiConn is the client's side of PMI-1.
type pmiConn struct {
	file    *os.File
	replies chan pmi.Message // closed when the launcher will say no more
	alive   context.Context
	fail    context.CancelCauseFunc
	pending sync.WaitGroup // calls in the background

	calling sync.Mutex // held from a request until its reply

	store string // the launcher's name for the job's keys
	piece int    // the most bytes to put in one value
}

func inheritPMI(fd int) (*pmiConn, error) {
	if pmiTaken.Swap(true) {
		return nil, errors.New("this launcher lets a process join only once; keep the first communicator, or use gorun")
	}
	if _, err := unix.Getpeername(fd); err != nil {
		return nil, fmt.Errorf("%w; whatever stands between the launcher and the program must leave that descriptor open", err)
	}
	unix.CloseOnExec(fd)
	// The socket stays blocking, as a wrapper script shares that setting with the next program it runs.
	c := &pmiConn{file: os.NewFile(uintptr(fd), "PMI_FD"), replies: make(chan pmi.Message)}
	c.alive, c.fail = context.WithCancelCause(context.Background())
	go c.listen()
	return c, nil
}

func (c *pmiConn) listen() {
	defer close(c.replies)
	lines := pmi.Lines(c.file)
	for lines.Scan() {
		reply := pmi.Parse(lines.Text())
		select {
		case c.replies <- reply:
		case <-c.alive.Done():
			return
		}
		if reply["cmd"] == "finalize_ack" {
			return
		}
	}
	c.fail(goneError("the launcher", cmp.Or(lines.Err(), io.EOF)))
}

// close lets go of the socket. Unless the rank has finalized, the launcher sees a failure.
func (c *pmiConn) close(finalized bool) {
	c.fail(errLeft)
	if !finalized {
		_ = unix.Shutdown(int(c.file.Fd()), unix.SHUT_RDWR) // wakes listen
	}
	for range c.replies {
	}
	_ = c.file.Close()
}

func (c *pmiConn) send(request string) error {
	_, err := c.file.WriteString("cmd=" + request + "\n")
	return err
}

// call returns the reply to a request. Any error but a refusal ends the connection.
func (c *pmiConn) call(ctx context.Context, request string) (pmi.Message, error) {
	c.calling.Lock()
	defer c.calling.Unlock()
	if c.alive.Err() != nil {
		return nil, context.Cause(c.alive)
	}
	if err := c.send(request); err != nil {
		c.fail(goneError("the launcher", err))
	}
	select {
	case reply, ok := <-c.replies:
		if !ok {
			c.fail(io.EOF)
			break
		}
		if cmp.Or(reply["rc"], "0") != "0" {
			command, _, _ := strings.Cut(request, " ") // the rest may be the secret
			return nil, fmt.Errorf("the launcher refused %s (rc=%s %s)", command, reply["rc"], reply["msg"])
		}
		return reply, nil
	case <-ctx.Done():
		c.fail(context.Cause(ctx))
	case <-c.alive.Done():
	}
	return nil, context.Cause(c.alive)
}

func (c *pmiConn) greet(ctx context.Context) error {
	if _, err := c.call(ctx, "init pmi_version=1 pmi_subversion=1"); err != nil {
		return err
	}
	limits, err := c.call(ctx, "get_maxes")
	if err != nil {
		return err
	}
	longest, _ := strconv.Atoi(limits["vallen_max"])
	// Launchers also bound the whole line, some to 1,024 bytes.
	c.piece = min(longest-2, 512)
	if c.piece < 1 {
		return fmt.Errorf("the launcher allows values of %q bytes", limits["vallen_max"])
	}
	store, err := c.call(ctx, "get_my_kvsname")
	c.store = store["kvsname"]
	return err
}

func (c *pmiConn) barrier(ctx context.Context) error {
	_, err := c.call(ctx, "barrier_in")
	return err
}

// Each piece of a value ends in one of these, neither of which is in the encoding's alphabet.
const morePieces, lastPiece = "+", "."

// put stores any text, encoded and in as many pieces as it takes.
func (c *pmiConn) put(ctx context.Context, key, value string) error {
	rest := base64.RawURLEncoding.EncodeToString([]byte(value))
	for i, end := 0, morePieces; end == morePieces; i++ {
		piece := rest[:min(len(rest), c.piece)]
		rest = rest[len(piece):]
		if rest == "" {
			end = lastPiece
		}
		if _, err := c.call(ctx, fmt.Sprintf("put kvsname=%s key=%s.%d value=%s%s", c.store, key, i, piece, end)); err != nil {
			return err
		}
	}
	return nil
}

func (c *pmiConn) get(ctx context.Context, key string) (string, error) {
	var encoded string
	for i, more := 0, true; more; i++ {
		reply, err := c.call(ctx, fmt.Sprintf("get kvsname=%s key=%s.%d", c.store, key, i))
		if err != nil {
			return "", fmt.Errorf("reading %s: %w", key, err)
		}
		more = strings.HasSuffix(reply["value"], morePieces)
		encoded += strings.TrimRight(reply["value"], morePieces+lastPiece)
	}
	value, err := base64.RawURLEncoding.DecodeString(encoded)
	return string(value), err
}
