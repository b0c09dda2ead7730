// Package wait paces a goroutine that waits for other ranks.
package wait

// Awaited says what a wait depends on.
type Awaited struct {
	Rank int // in the job, or status.Any
	// Listening says that the wait is for a message that has not begun to arrive. Other traffic is then no sign that
	// the wait will end soon.
	Listening bool
}
