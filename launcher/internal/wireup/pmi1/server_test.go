package pmi1

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/pmi"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup/exchange"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup/mpi"
)

const (
	hello   = "cmd=init pmi_version=1 pmi_subversion=1\n"
	welcome = "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0\n"
)

// A transcript holds a server's replies and events, in order.
type transcript struct {
	bytes.Buffer
	mpi.Agent // any other call is a crash
}

func (t *transcript) Processes() []int         { return nil }
func (t *transcript) TempDir() (string, error) { return "", errors.ErrUnsupported }
func (t *transcript) Joined(int)               {}
func (t *transcript) Left(int)                 { t.WriteString("(left)\n") }
func (t *transcript) Abort(_, status int, message string) {
	fmt.Fprintf(t, "(status %d: %s)\n", status, message)
}

func (t *transcript) Spawn(request wire.Spawn, started func(int)) {
	for _, c := range request.Commands {
		fmt.Fprintf(t, "(spawn %d of %q in %q on %q)\n", c.Ranks, c.Args, c.Dir, c.Hosts)
	}
	fmt.Fprintf(t, "(given %q, ignoring %q)\n", request.Values, request.Ignored)
	started(1)
}

// talk plays rank 0's requests to a server on which it is the only rank that has to enter a barrier.
func talk(hostOf []int, requests io.Reader) string {
	var port *exchange.Port
	hub := exchange.NewHub(1, func(_ int, message []byte) { _ = port.Deliver(message) })
	port = exchange.NewPort("job", func(message []byte) { _ = hub.Deliver(0, message) }, exchange.Handlers{})
	var heard transcript
	server := NewServer(mpi.Layout{Layout: wire.Layout{Job: "job", Hosts: []string{"node"}}, HostOf: hostOf, ProgramOf: []int{2}}, &heard, port)
	server.store.locals = 1
	conn := struct {
		io.Reader
		io.Writer
	}{requests, &heard}
	if end := server.answerAll(0, conn, func() bool { return false }); end != nil {
		heard.Abort(0, end.status, end.reason)
	}
	return heard.String()
}

func TestConversation(t *testing.T) {
	steps := [][2]string{
		{hello, welcome},
		{"cmd=get_appnum\n", "cmd=appnum rc=0 appnum=2\n"},
		{"cmd=get kvsname=gorun-job key=PMI_process_mapping\n", "cmd=get_result rc=0 value=(vector,(0,1,1),(1,1,2))\n"},
		{"cmd=get kvsname=gorun-job key=PMI_hwloc_xmlfile\n", "cmd=get_result rc=-1 msg=not_found\n"},
		{"cmd=get kvsname=gorun-job key=k\n", "cmd=get_result rc=-1 msg=not_found\n"},
		{"cmd=put kvsname=gorun-job key=k value=segments=9\n", "cmd=put_result rc=0\n"},
		{"cmd=barrier_in\n", "cmd=barrier_out\n"},
		{"cmd=get kvsname=gorun-job key=k\n", "cmd=get_result rc=0 value=segments=9\n"},
		{"mcmd=spawn\nnprocs=2\nexecname=a\ntotspawns=2\nspawnssofar=1\nargcnt=1\narg1=x cmd=abort\npreput_num=1\npreput_key_0=k\npreput_val_0=v\nendcmd\n", ""},
		{
			"mcmd=spawn\nnprocs=1\nexecname=b\ntotspawns=2\nspawnssofar=2\ninfo_num=3\ninfo_key_0=wdir\ninfo_val_0=/d\n" +
				"info_key_1=host\ninfo_val_1=h1,h2\ninfo_key_2=soft\ninfo_val_2=1\nendcmd\n",
			`(spawn 2 of ["a" "x cmd=abort"] in "" on "")` + "\n" + `(spawn 1 of ["b"] in "/d" on "h1,h2")` + "\n" +
				`(given map["k":"v"], ignoring ["soft"])` + "\ncmd=spawn_result rc=0\n",
		},
		{"cmd=lookup_name service=s\n", "cmd=lookup_result rc=1 msg=service_not_found\n"},
		{"cmd=publish_name service=s port=p\n", "cmd=publish_result rc=0\n"},
		{"cmd=publish_name service=s port=q\n", "cmd=publish_result rc=1 msg=key_already_present\n"},
		{"cmd=lookup_name service=s\n", "cmd=lookup_result rc=0 port=p\n"},
		{"cmd=unpublish_name service=s\n", "cmd=unpublish_result rc=0\n"},
		{"cmd=finalize\n", "(left)\ncmd=finalize_ack rc=0\n"},
		{hello, welcome},
		{"cmd=abort exitcode=7 message=abort\ncmd=finalize\n", "(status 7: aborted the MPI job with code 7)\n"},
	}
	var requests, want string
	for _, step := range steps {
		requests, want = requests+step[0], want+step[1]
	}
	if got := talk([]int{0, 1, 1}, strings.NewReader(requests)); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestMappingTooLongForMPICH4IsWithheld(t *testing.T) {
	var hostOf []int
	for host := range 200 {
		hostOf = append(hostOf, slices.Repeat([]int{host}, 1+host%2)...)
	}
	if got := talk(hostOf, strings.NewReader(hello+"cmd=get key=PMI_process_mapping\n")); !strings.HasSuffix(got, "not_found\n") {
		t.Errorf("got %s", got)
	}
}

func TestBadRequestsEndTheJob(t *testing.T) {
	put := "cmd=put key=k value=" + strings.Repeat("v", maxValue)
	for want, requests := range map[string]string{
		"something other than PMI": "a line for a log\n",
		"a line of over":           hello + strings.Repeat("x", pmi.MaxLine+1),
		`PMI version "2"`:          "cmd=init pmi_version=2 pmi_subversion=0\n",
		"an incomplete request":    hello + "mcmd=spawn\nexecname=a\nnprocs=1\nargcnt=999999999999\nendcmd\n",
		`unknown PMI-1 command`:    hello + "cmd=dance\n",
		"a value of 1025":          hello + put + "v\n",
		"64 MiB":                   hello + strings.Repeat(put+"\n", maxStored/maxValue),
	} {
		_, got, _ := strings.Cut(talk([]int{0}, strings.NewReader(requests)), "(status 1: ")
		if !strings.Contains(got, want) {
			t.Errorf("the job ended with %q, want %q", got, want)
		}
	}
}

func FuzzConversation(f *testing.F) {
	f.Add("cmd=put key=a value=b\ncmd=barrier_in\ncmd=get key=a\ncmd=finalize\n")
	f.Add("mcmd=spawn\ntotspawns=1\nspawnssofar=1\nendcmd\ncmd=abort exitcode=x\n")
	f.Fuzz(func(t *testing.T, requests string) {
		for line := range strings.Lines(talk([]int{0}, strings.NewReader(hello+requests))) {
			if !strings.HasPrefix(line, "cmd=") && !strings.HasPrefix(line, "(") || len(line) > 2*maxValue {
				t.Errorf("replied %q", line)
			}
		}
	})
}
