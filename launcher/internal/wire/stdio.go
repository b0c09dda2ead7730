package wire

// Output is whole lines from a rank, perhaps followed by an unfinished one.
type Output struct {
	Rank   int
	Stderr bool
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
