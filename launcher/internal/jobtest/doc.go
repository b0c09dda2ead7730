// Package jobtest holds the tests that run whole jobs through the gorun command, and inject faults into them.
//
// Start with site_test.go. A site is three hosts, and a job is one gorun command on a site. A test usually reads
//
//	localSite(t).script("exit 3").begin().wantCleanExit(3, "exited with status 3")
//
// The ranks are shell scripts, or the Go program in testrank.
package jobtest
