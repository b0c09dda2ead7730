// Package exchange carries what the MPI servers of a job's hosts tell each other.
// Hosts have no connections of their own, so everything passes through a Hub in the launcher.
package exchange

import (
	"bytes"
	"encoding/json"
	"fmt"
)

type kind string

const (
	gather  kind = "gather"  // to the hub: one host's part; from it: all parts, joined
	ask     kind = "ask"     // one host asks another for a rank's data
	answer  kind = "answer"  // the reply to ask, publish, lookup and unpublish
	declare kind = "declare" // to the hub: a protocol in use; from it: one that conflicts

	publish   kind = "publish"
	lookup    kind = "lookup"
	unpublish kind = "unpublish"
	withdraw  kind = "withdraw" // cancels a lookup that waits, which is then answered as failed
)

// A message is a line of JSON followed by its data.
type message struct {
	Kind   kind
	Job    string // messages can outlive the attempt that sent them
	Name   string `json:",omitempty"` // pairs a reply with its request
	Hosts  int    `json:",omitempty"` // how many take part in a gather
	Peer   int    `json:",omitempty"` // the host an ask or answer goes to, and after the hub the one it came from
	World  int    `json:",omitempty"` // of Rank
	Rank   int    `json:",omitempty"`
	Serial uint64 `json:",omitempty"` // numbers a finished gather within the job

	Key    []byte `json:",omitempty"` // a published name, which need not be UTF-8
	Once   bool   `json:",omitempty"` // the first lookup removes it
	Wait   bool   `json:",omitempty"` // until it is published
	Failed bool   `json:",omitempty"`

	data []byte
}

func (m message) encode() []byte {
	header, _ := json.Marshal(m) // strings and numbers cannot fail
	return append(append(header, '\n'), m.data...)
}

func decode(encoded []byte) (message, error) {
	header, data, _ := bytes.Cut(encoded, []byte("\n"))
	m := message{data: bytes.Clone(data)}
	if err := json.Unmarshal(header, &m); err != nil {
		return m, fmt.Errorf("unreadable MPI wire-up message: %w", err)
	}
	return m, nil
}
