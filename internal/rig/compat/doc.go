// Package compat tests the promises of docs/compatibility.md against the released commits.
//
// The folders of testdata that are named after a commit hold files that a user of that release wrote or saved. Each
// NAME.want.json is what that release printed for the command line of that name in stored_test.go. Never regenerate them.
package compat
