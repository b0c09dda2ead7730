package nvml

import (
	"os"
	"path/filepath"
	"time"
)

// openTimeout limits how long the cards may take to open.
// Without persistence mode each takes seconds, and the driver may take them in turn.
var openTimeout = time.Minute

// answerTimeout limits how long a card that is open may take to answer. A healthy driver can keep callers waiting for
// seconds while it cleans up after a large process. One whose firmware has failed takes 45 seconds for each call.
var answerTimeout = 20 * time.Second

// slowAfter is far longer than a card that is already initialised takes to open.
const slowAfter = 100 * time.Millisecond

// concurrently makes a call for each of n cards at the same time, and returns the results that arrived within the limit.
// If they take longer than slowAfter and slow is not nil, it calls slow.
func concurrently[T any](n int, limit time.Duration, slow func(limit time.Duration), call func(card int) T) map[int]T {
	type answer struct {
		card  int
		value T
	}
	came, answers := make(chan answer, n), map[int]T{}
	for card := range n {
		go func() { came <- answer{card, call(card)} }()
	}
	waiting, overdue := time.After(slowAfter), time.After(limit)
	for len(answers) < n {
		select {
		case a := <-came:
			answers[a.card] = a.value
		case <-waiting:
			if slow != nil {
				slow(limit)
			}
		case <-overdue:
			return answers
		}
	}
	return answers
}

// openDeviceFiles opens all the cards that this process may use at once, and keeps them open until release is called.
// NVML would open them one after another.
func openDeviceFiles(slow func(limit time.Duration)) (release func()) {
	paths, _ := filepath.Glob("/dev/nvidia[0-9]*")
	files := concurrently(len(paths), openTimeout, slow, func(card int) *os.File {
		file, _ := os.OpenFile(paths[card], os.O_RDWR, 0) // whoever uses the card next reports why not
		return file
	})
	return func() {
		for _, file := range files {
			_ = file.Close()
		}
	}
}
