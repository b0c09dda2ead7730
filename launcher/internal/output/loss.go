package output

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"

	"github.com/gorun-hpc/gorun/internal/text"
)

// A gap counts what could not be written to one destination.
type gap struct {
	written, lost int64
	cause         error // the first
}

// record takes the outcome of a write of size bytes, and reports whether it is the first to fail.
func (g *gap) record(size, written int, err error) (first bool) {
	g.written += int64(written)
	g.lost += int64(size - written)
	if err == nil || g.cause != nil {
		return false
	}
	g.cause = err
	return true
}

func (g *gap) describe(destination string) string {
	if g.lost == 0 { // as when closing a file fails
		return fmt.Sprintf("%s may be incomplete: %v", destination, g.cause)
	}
	return fmt.Sprintf("%s of %s did not reach %s: %v", text.Size(g.lost), text.Size(g.written+g.lost), destination, g.cause)
}

// readerLeft reports whether an error means that the reader has read enough, as `head` does, and not that output was lost.
func readerLeft(err error) bool {
	return errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, io.ErrClosedPipe)
}

// A Loss says which output could not be written.
type Loss struct {
	// Description is empty if all was written.
	Description string
	// Serious is false if the user has the output anyway: the logs hold what a terminal missed, or all that the logs lack was shown.
	Serious bool
}

// Loss closes the log files, and says what they and the two streams lack. Call it after Close.
func (m *Mux) Loss() Loss {
	var logGap gap
	logs := m.logs.Load()
	if logs != nil {
		logGap = logs.dir.finish()
	}
	var gaps []string
	serious := false
	for _, stream := range []*stream{m.stdout, m.stderr} {
		stream.mu.Lock()
		gap := stream.gap
		stream.mu.Unlock()
		if gap.cause != nil {
			gaps = append(gaps, gap.describe(stream.name))
			serious = serious || !stream.terminal || logs == nil || logGap.cause != nil
		}
	}
	if logGap.cause != nil {
		gaps = append(gaps, logGap.describe("the logs"))
		serious = serious || m.onlyInLogs.Load()
	}
	return Loss{Description: strings.Join(gaps, "; "), Serious: serious}
}
