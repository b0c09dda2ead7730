package testenv

import "regexp"

var delayNote = regexp.MustCompile(`(?m)^gorun: (waiting up to |\d+ of \d+ hosts ready|all ranks have exited.*; no answer yet from ).*\n`)

// WithoutDelayNotes drops the lines in which gorun says that a healthy host is slow to start or to end a job.
// Any job may print them on a busy machine.
func WithoutDelayNotes(output string) string { return delayNote.ReplaceAllString(output, "") }
