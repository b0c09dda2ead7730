// Package jobtest holds the tests that run whole jobs through the gorun command, and break them.
package jobtest
