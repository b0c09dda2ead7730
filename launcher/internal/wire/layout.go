package wire

import (
	"bytes"
	"compress/lzw"
	"io"
	"reflect"
	"slices"

	"github.com/gorun-hpc/gorun/internal/compact"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// A Layout says which host and program each rank of a step has. All the step's hosts get the same one.
type Layout struct {
	Job                  string // unique among running jobs; letters, digits and dashes
	MPI                  option.MPI
	Attempt, MaxRestarts int
	Hosts                []string // those that have ranks, as the user wrote them
	Runs                 []Run    // the ranks, in order
	Universe             int      // the job's slots
	StepPosition
}

// A Run is consecutive ranks of one program: PerHost on each of Hosts consecutive hosts.
type Run struct{ Program, FirstHost, Hosts, PerHost int }

// Place appends a number of ranks that run one program on one host.
func (l *Layout) Place(program, host, ranks int) {
	if n := len(l.Runs); n > 0 {
		if last := &l.Runs[n-1]; last.Program == program && last.FirstHost+last.Hosts == host && last.PerHost == ranks {
			last.Hosts++
			return
		}
	}
	l.Runs = append(l.Runs, Run{Program: program, FirstHost: host, Hosts: 1, PerHost: ranks})
}

// Ranks returns each rank's host and program.
func (l *Layout) Ranks() (hostOf, programOf []int) {
	for _, run := range l.Runs {
		for i := range run.Hosts * run.PerHost {
			hostOf = append(hostOf, run.FirstHost+i/run.PerHost)
		}
		programOf = append(programOf, slices.Repeat([]int{run.Program}, run.Hosts*run.PerHost)...)
	}
	return hostOf, programOf
}

// A packed layout starts with one of these.
const (
	packedPlain = iota
	packedLZW
)

// largestPlain is the size above which a layout is worth the large tables that compression sets up.
const largestPlain = 512

// Pack encodes the layout, and compresses a large one. Host names are regular, so each host's copy grows far more slowly than the job.
func (l *Layout) Pack() []byte {
	plain := compact.Append([]byte{packedPlain}, reflect.ValueOf(*l))
	if len(plain) <= largestPlain {
		return plain
	}
	packed := bytes.NewBuffer([]byte{packedLZW})
	w := lzw.NewWriter(packed, lzw.LSB, 8)
	_, _ = w.Write(plain[1:]) // a Buffer cannot fail
	_ = w.Close()
	return packed.Bytes()
}

// UnpackLayout undoes Pack.
func UnpackLayout(packed []byte) (layout Layout, err error) {
	if len(packed) == 0 {
		return layout, compact.ErrMalformed
	}
	plain := packed[1:]
	if packed[0] == packedLZW {
		if plain, err = io.ReadAll(lzw.NewReader(bytes.NewReader(plain), lzw.LSB, 8)); err != nil {
			return layout, err
		}
	}
	err = compact.Decode(plain, reflect.ValueOf(&layout).Elem())
	return layout, err
}
