package jobs

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/keyboard"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/record"
)

// attachBacklog is about how many bytes of earlier output `gorun attach` begins with.
const attachBacklog = 8 << 10

// Attach follows a detached job, and lends it the terminal's keyboard. It returns the job's result, or nil if the user leaves first.
func (j *Job) Attach(ctx context.Context) error {
	transcript, err := j.openTranscript()
	if err != nil {
		return err
	}
	defer transcript.Close()
	if err := seekBacklog(transcript); err != nil {
		return err
	}
	ctx, leave := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGQUIT)
	defer leave()
	var terminal *keyboard.Terminal
	if j.record.IsLive() {
		var whyNot string
		terminal, whyNot = j.lendKeyboard(leave)
		j.terminal.notify(event.Attached{Job: j.record.ID, NoInput: whyNot})
	}
	release := func() {
		if terminal != nil {
			terminal.Close()
		}
		leave()
	}
	context.AfterFunc(ctx, release) // a second Ctrl-C then ends this process, even if its output is blocked

	err = j.replay(transcript, nil, func(mux *output.Mux, catchUp func() error) error {
		stop := handleSuspension(terminal, mux)
		defer stop()
		var shown *keyboard.Turn
		return j.watch(ctx, func() error {
			// The first turn follows the backlog, which has the prompt. Later ones come before the output that they apply to.
			if turn := j.turn.Load(); turn != nil && turn != shown && shown != nil {
				shown = turn
				mux.SetTurn(*turn)
			}
			shown = cmp.Or(shown, new(keyboard.Turn))
			return catchUp()
		})
	})
	hasLeft := ctx.Err() != nil && j.record.IsLive()
	release()
	if hasLeft {
		j.terminal.notify(event.Left{Job: j.record.ID})
		return nil
	}
	return cmp.Or(err, j.result())
}

// lendKeyboard lets the job's ranks read the terminal's input, or returns the reason why they cannot. Ctrl-D may call leave.
func (j *Job) lendKeyboard(leave func()) (_ *keyboard.Terminal, whyNot string) {
	if !j.record.IsHere() {
		return nil, "its gorun runs on " + text.Word(j.record.Host)
	}
	file, isFile := j.terminal.In.(*os.File)
	if !isFile {
		return nil, "this command's input is not a file or a terminal"
	}
	terminal, err := keyboard.Open(file, syscall.SIGHUP, syscall.SIGTERM)
	if err != nil {
		return nil, err.Error()
	}
	onTurn := func(turn keyboard.Turn) { j.turn.Store(&turn) }
	if err := keyboard.Lend(terminal, filepath.Join(j.record.Dir, record.InputFile), onTurn, leave); err != nil {
		terminal.Close()
		return nil, "it was started with other input, or with none"
	}
	return terminal, ""
}

// handleSuspension makes Ctrl-Z leave the terminal as the shell expects it, until stop is called. terminal may be nil.
func handleSuspension(terminal *keyboard.Terminal, mux *output.Mux) (stop func()) {
	signals := make(chan os.Signal, 1)
	if !signal.Ignored(syscall.SIGTSTP) {
		signal.Notify(signals, syscall.SIGTSTP)
	}
	suspend := func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		showBars := mux.HideBars(ctx)
		defer showBars()
		if terminal != nil {
			takeBack := terminal.Suspend()
			defer takeBack()
		}
		_ = unix.Tgkill(os.Getpid(), unix.Gettid(), syscall.SIGSTOP) // it returns once this process goes on again
	}
	go func() {
		runtime.LockOSThread() // the thread ends with the goroutine
		for range signals {
			if !proctree.HoldsTerminalAlone() { // or else nothing could resume it
				suspend()
			}
		}
	}()
	return func() {
		signal.Stop(signals)
		close(signals)
	}
}

// seekBacklog moves to the start of a line near the end of a transcript, unless the transcript is short.
func seekBacklog(transcript *os.File) error {
	info, err := transcript.Stat()
	if err != nil {
		return err
	}
	start := info.Size() - attachBacklog
	for block := make([]byte, attachBacklog); start > 0; start -= attachBacklog {
		from := max(start-attachBacklog, 0)
		n, _ := transcript.ReadAt(block[:start-from], from)
		if end := bytes.LastIndexByte(block[:n], '\n'); end >= 0 {
			_, err := transcript.Seek(from+int64(end)+1, io.SeekStart)
			return err
		}
	}
	return nil
}
