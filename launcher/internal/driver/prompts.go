package driver

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/keyboard"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/record"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// An asker is a rank that is at a prompt.
type asker struct {
	rank    event.Rank
	host    *pool.Host
	step    int
	reading bool // it wants a line, and has not just been sent one
	answer       // what has been typed for that line
}

// An answer is a line that was typed at a prompt.
type answer struct {
	question wire.Question
	keys     []byte
}

// prompts passes what is typed to the ranks that ask for it, to one at a time. It belongs to the loop's goroutine.
type prompts struct {
	session  *Session
	keyboard keyboard.Keyboard // nil if the job has none
	terminal *os.File          // the keyboard's, unless the job is detached
	size     *wire.WindowSize  // set once the window has changed
	answers  map[int][]answer  // each rank's, if the job may restart

	// These describe the current attempt.
	route       supervisor.RouteInput
	askers      []*asker // the first has the keyboard
	turn        keyboard.Turn
	named       *event.Rank // the last that the user was told has the keyboard
	namedNext   bool        // the user has been told that another rank waits for that one
	resent      map[int]int // how many of its answers each rank has been sent
	interrupted map[int]bool
}

// openPrompts takes the job's keyboard, if it has one.
func openPrompts(s *Session) (*prompts, error) {
	p := &prompts{session: s, terminal: s.streams.Terminal, answers: map[int][]answer{}}
	switch {
	case p.terminal != nil:
		terminal, err := keyboard.Open(p.terminal)
		if err != nil {
			return nil, fmt.Errorf("cannot watch the terminal: %w", err)
		}
		p.keyboard = terminal
		s.keyboard.Store(terminal)
	case s.Job.ReadsFromAttach():
		store, err := record.Locate()
		if err == nil {
			p.keyboard, err = keyboard.Listen(filepath.Join(store.Path(s.Job.Record.ID()), record.InputFile))
		}
		if err != nil {
			return nil, event.Failf(wire.StatusUsage, "cannot make the socket for the input of gorun attach: %w; "+
				"if the job needs none, use --stdin none", err)
		}
	}
	return p, nil
}

// close gives the keyboard back for good.
func (p *prompts) close() {
	if p.keyboard != nil {
		p.begin(supervisor.RouteInput{})
		p.keyboard.Close()
		p.keyboard = nil
	}
}

// events returns the channel whose values go to handle.
func (p *prompts) events() <-chan keyboard.Event {
	if p.keyboard == nil {
		return nil
	}
	return p.keyboard.Events()
}

// begin is called when an attempt starts and, with the zero route, when it has ended.
func (p *prompts) begin(route supervisor.RouteInput) {
	if p.keyboard == nil {
		return
	}
	p.route, p.askers, p.named, p.resent, p.interrupted = route, nil, nil, map[int]int{}, map[int]bool{}
	p.updateTurn()
	if p.size != nil { // the attempt may have new hosts
		p.session.Hosts.Pool.Broadcast(*p.size)
	}
}

// receive follows what the agents say about their ranks.
func (p *prompts) receive(update pool.Update) {
	if p.keyboard == nil || p.route.Step == 0 {
		return
	}
	switch m := update.Message.(type) {
	case wire.Prompt:
		if m.Waits && update.Step >= p.route.Step {
			p.ask(&asker{rank: event.Rank{Number: m.Rank, Host: update.Host.String()}, host: update.Host, step: update.Step}, m.Question)
		} else {
			p.drop(func(a *asker) bool { return a.rank.Number == m.Rank && a.step == update.Step })
		}
	case wire.Exit:
		p.drop(func(a *asker) bool { return a.rank.Number == m.Rank && a.step == update.Step })
	case nil:
		p.drop(func(a *asker) bool { return a.host == update.Host && update.Loss != nil })
	}
}

// diedOfCtrlC reports whether an update is the exit of a rank that Ctrl-C at its prompt has ended.
func (p *prompts) diedOfCtrlC(update pool.Update) bool {
	exit, ok := update.Message.(wire.Exit)
	return ok && p.interrupted[exit.Rank] && wire.ShellStatus(exit.Status) == wire.StatusSignaled+int(syscall.SIGINT)
}

func (p *prompts) ask(a *asker, question wire.Question) {
	answered := p.resendAnswer(a, question)
	if answered {
		return
	}
	if i := slices.IndexFunc(p.askers, func(other *asker) bool { return other.rank.Number == a.rank.Number }); i >= 0 {
		a = p.askers[i]
	} else {
		p.askers = append(p.askers, a)
	}
	a.reading, a.answer = true, answer{question: question}
	p.updateTurn()
	if len(p.askers) > 1 && p.askers[0].reading && !p.namedNext { // the first may otherwise be about to give up the keyboard
		p.namedNext = true
		p.session.terminalOut.Emit(event.KeyboardAwaited{Rank: p.askers[1].rank})
	}
}

// resendAnswer sends a rank the next line that was typed for it in an earlier attempt, and reports whether it did.
// Once the rank asks another question than it did then, its remaining answers are forgotten: a password might be echoed,
// and a "yes" might agree to something else.
func (p *prompts) resendAnswer(a *asker, question wire.Question) bool {
	rank := a.rank.Number
	answers, next := p.answers[rank], p.resent[rank]
	if next == len(answers) || answers[next].question != question {
		p.answers[rank] = answers[:next]
		return false
	}
	p.resent[rank]++
	a.host.Send(a.step, wire.Keys{Rank: rank, Data: answers[next].keys})
	return true
}

func (p *prompts) drop(hasLeft func(*asker) bool) {
	p.askers = slices.DeleteFunc(p.askers, hasLeft)
	p.updateTurn()
}

// updateTurn tells the keyboard, the user and the screen whose turn it is.
func (p *prompts) updateTurn() {
	var turn keyboard.Turn
	if len(p.askers) > 0 {
		turn = keyboard.Turn{Taken: true, Rank: p.askers[0].rank.Number, Reading: p.askers[0].reading}
	}
	if turn == p.turn {
		return
	}
	p.turn = turn
	p.keyboard.Set(turn)
	if turn.Taken && (p.named == nil || p.named.Number != turn.Rank) {
		p.named, p.namedNext = &p.askers[0].rank, len(p.askers) > 1
		p.announce()
	}
	p.session.terminalOut.SetTurn(turn)
}

func (p *prompts) announce() {
	given := event.KeyboardGiven{Rank: *p.named}
	for _, a := range p.askers[1:] {
		given.Waiting = append(given.Waiting, a.rank.Number)
	}
	slices.Sort(given.Waiting)
	switch out := p.session.terminalOut; {
	case p.terminal == nil:
		given.Job = p.session.Job.Record.ID()
		out.Emit(given)
	case keyboard.InBackground(p.terminal):
		out.Emit(event.KeyboardInBackground{Rank: given.Rank})
	case len(p.route.To.Plan.Ranks) > 1:
		out.Emit(given)
	}
}

// handle acts on what has happened at the keyboard.
func (p *prompts) handle(e keyboard.Event) {
	agents := p.session.Hosts.Pool
	switch {
	case e.Resized != nil:
		p.size = e.Resized
		agents.Broadcast(*p.size)
	case e.Pending && p.route.Step != 0:
		agents.Broadcast(wire.QueryPrompts{})
	case len(p.askers) == 0:
	case e.Ended:
		p.send(append(e.Keys, wire.EndKey))
	case len(e.Keys) > 0:
		p.send(e.Keys)
	}
}

// send passes keys to the rank that has the keyboard.
func (p *prompts) send(data []byte) {
	a := p.askers[0]
	keys := wire.Keys{Rank: a.rank.Number, Data: data}
	p.interrupted[keys.Rank] = slices.Contains(data, wire.InterruptKey)
	if p.session.Job.MaxRestarts > 0 {
		p.keep(a, keys)
	}
	if keys.EndLine() {
		a.reading = false
		p.updateTurn() // first, so that the screen knows of it when the echo comes
	}
	a.host.Send(a.step, keys)
}

// keep records keys for later attempts, except for a line that Ctrl-C has cancelled.
func (p *prompts) keep(a *asker, keys wire.Keys) {
	a.keys = append(a.keys, keys.Data...)
	a.keys = a.keys[bytes.LastIndexByte(a.keys, wire.InterruptKey)+1:]
	if keys.EndLine() {
		p.answers[keys.Rank] = append(p.answers[keys.Rank], a.answer)
		p.resent[keys.Rank], a.keys = len(p.answers[keys.Rank]), nil
	}
}

// closeTerminalOut waits briefly for what was written to the terminal of a job whose output goes elsewhere.
func (s *Session) closeTerminalOut() {
	if s.terminalOut == s.Out {
		return
	}
	select {
	case <-s.terminalOut.Close(false):
	case <-time.After(supervisor.OutputTimeout):
	}
}
