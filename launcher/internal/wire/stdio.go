package wire

// Output is whole lines from a rank, perhaps followed by an unfinished one.
type Output struct {
	Rank   int
	Stderr bool
	Echo   bool   // it was written to the rank's terminal, which is neither its standard output nor its standard error
	Data   []byte `wire:"bulk"`
}

// Cost is the credit that the output takes: its bytes, and the bookkeeping that a tiny one needs too.
func (o Output) Cost() int { return len(o.Data) + 128 }

// IsLong reports whether the output needs a LongCredit in place of ordinary credit. If every host could send a long
// line at any time, those of a large job would not fit in the launcher's memory.
func (o Output) IsLong() bool { return len(o.Data) > 128<<10 }

// Credit lets the agent send this many more bytes of output, since the launcher has written as many.
type Credit struct{ Bytes int }

// RequestLongCredit asks for room for a long Output of this cost. One request is out at a time.
type RequestLongCredit struct{ Cost int }

// LongCredit answers RequestLongCredit, and lets the agent send that one long Output.
type LongCredit struct{}

// Input is for the step's rank that reads standard input.
type Input struct {
	Data []byte `wire:"bulk"`
	End  bool
}

// InputRead is bytes of Input that the rank has read. The last one comes before ProcessesGone.
type InputRead struct{ Bytes int }

// A Terminal asks for each rank to be given a terminal, and says which of its streams that is.
type Terminal struct {
	Stdin, Stdout, Stderr bool
	Size                  WindowSize
	// The launcher starts each line with Margin characters and, if Tagged, with the rank. The rank's window is that much narrower.
	Margin int
	Tagged bool
}

// WindowSize is the size of the user's terminal. It is sent when that changes.
type WindowSize struct{ Columns, Rows int }

// Prompt says that a rank waits for a line from its terminal, or has not done so for a moment. The former is sent for each line.
type Prompt struct {
	Rank     int // as in Output
	Waits    bool
	Question Question
}

// A Question is what tells one of a rank's prompts from another.
type Question struct {
	Text      string // the rank's unfinished line
	HidesKeys bool   // its terminal does not echo
}

// QueryPrompts says that the user has typed something. The agent looks for ranks that would read it, even in a second thread.
type QueryPrompts struct{}

// Keys were typed for a rank that is at a prompt. They are at most one line.
type Keys struct {
	Rank int // as in Output
	Data []byte
}

// Keys that mean something to gorun too.
const (
	InterruptKey = 'C' - '@'
	EndKey       = 'D' - '@'
	EnterKey     = '\r'
)

// EndLine reports whether the last key completes a read from a terminal in line mode.
func (k Keys) EndLine() bool {
	return len(k.Data) > 0 && (k.Data[len(k.Data)-1] == EnterKey || k.Data[len(k.Data)-1] == EndKey)
}
