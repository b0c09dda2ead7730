// Package errortext is the only place where gorun interprets other programs' error messages. The agent runs it on each
// rank's output, and sends the results to the launcher.
//
// CrashFinder (crash.go) picks out the lines that say why a program failed. ClassifyPeerError (peer.go) says whether
// those lines blame another rank. Hint (hint.go) suggests a flag of gorun's that would avoid the failure.
package errortext
