package bootstrap

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"reflect"

	"github.com/gorun-hpc/gorun/internal/compact"
)

// Version numbers everything that a rank and its agent share: the messages in this file, the layouts of the status
// page and of the profile's memory, and the values of status.Kind. Raise it when any of them changes.
// The agent refuses a rank of any other version, and tells the user to rebuild the program.
const Version = 3

// AgentVariable names the environment variable that holds the agent's socket.
const AgentVariable = "GORUN_AGENT"

// A Hello says who is joining, and is the first thing that a rank sends. The agent answers with a single newline.
// If the rank is welcome, that carries the descriptors of Member.Memory, Status and any Profile, and Requests and
// Replies follow. Otherwise a Refusal follows.
//
// Hello and Refusal are lines of JSON whose fields must stay, because a rank and an agent of different versions exchange them.
type Hello struct {
	Version int
	Rank    int
}

// helloFormat spares each rank the setting up of package json.
const helloFormat = `{"Join":{"Version":%d,"Rank":%d}}` + "\n"

// ReadHello reads a rank's first line.
func ReadHello(from *bufio.Reader) (Hello, error) {
	var first struct{ Join Hello }
	line, err := from.ReadSlice('\n')
	if err == nil {
		err = json.Unmarshal(line, &first)
	}
	return first.Join, err
}

// A Refusal says why a rank may not join.
type Refusal struct{ Failure string }

// Encode returns the agent's whole answer to the Hello.
func (r Refusal) Encode() []byte {
	text, _ := json.Marshal(r) // a string cannot fail
	return fmt.Appendf(nil, "\n%s\n", text)
}

// A Request is a message from a rank. One field is set.
type Request struct {
	Publish *string
	Lookup  *int
	Abort   *string
	Advise  *string
	Stacks  *string // answers Reply.WantStacks
	Leave   bool
}

// A Reply is a message from the agent. One field is set, and the first Reply sets Welcome.
type Reply struct {
	Welcome    *Job
	Contact    *Contact
	Failure    string // why the job is ending
	WantStacks bool
	Ack        bool // answers Abort and Leave
}

// A Contact answers a lookup.
type Contact struct {
	Rank    int
	Contact string
}

const (
	// lengthBytes is the size of the length that comes before a Request or a Reply.
	lengthBytes = 4
	// maxLength is far above any message's. It is also below what text would stand for, if a program wrote some to the wrong descriptor.
	maxLength = 1 << 27
)

// Encode returns the bytes that carry a message.
func Encode[M Request | Reply](message M) []byte {
	frame := compact.Append(make([]byte, lengthBytes, 128), reflect.ValueOf(message))
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-lengthBytes))
	return frame
}

// Read waits for the next message.
func Read[M Request | Reply](from io.Reader) (message M, err error) {
	var header [lengthBytes]byte
	if _, err := io.ReadFull(from, header[:]); err != nil {
		return message, err
	}
	length := binary.BigEndian.Uint32(header[:])
	if length > maxLength {
		return message, compact.ErrMalformed
	}
	data := make([]byte, length)
	if _, err := io.ReadFull(from, data); err != nil {
		return message, err
	}
	err = compact.Decode(data, reflect.ValueOf(&message).Elem())
	return message, err
}
