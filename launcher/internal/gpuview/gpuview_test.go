package gpuview

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

var now = time.Date(2030, 1, 2, 12, 0, 0, 0, time.UTC)

// hostWith describes a host with a GPU for each letter: . is idle, a claimed by alice, b used by bob, k kept for carol and ! lost.
func hostWith(name, states string) host {
	machine, uses := &topology.Machine{}, make([]topology.Use, len(states))
	claim := wire.OtherClaim{OtherJob: wire.OtherJob{ID: "1", User: "alice", Name: "night", Age: 125 * time.Minute}, PID: 7}
	waiting := wire.Waiter{OtherJob: wire.OtherJob{ID: "2", User: "carol", Name: "big", Age: 3 * time.Minute, Ticket: 5}, Total: 8}
	for i, letter := range states {
		g := topology.GPU{Index: i, Name: "NVIDIA H100 80GB HBM3", Memory: 80 << 30}
		switch letter {
		case 'a':
			claim.GPUs = append(claim.GPUs, i)
			rank := topology.Process{PID: 8 + i, User: "alice", Name: "python"}
			uses[i] = topology.Use{Busy: true, MemoryUsed: int64(60+i) << 30, Percent: 90 + 2*i, Processes: []topology.Process{rank}}
		case 'b':
			processes := []topology.Process{{PID: 42, User: "bob", Name: "python"}, {PID: 3, User: "root", Name: "Xorg", Display: true}}
			uses[i] = topology.Use{Busy: true, MemoryUsed: 10 << 30, Percent: 5, Processes: processes}
		case 'k':
			waiting.Reserved = append(waiting.Reserved, i)
		case '!':
			g.Fault, uses[i].Percent = "lost", -1
		}
		machine.GPUs = append(machine.GPUs, g)
	}
	usage := wire.Usage{Claims: []wire.OtherClaim{claim}}
	usage.GPUs, _ = json.Marshal(uses)
	if waiting.Reserved != nil {
		usage.Waiters = []wire.Waiter{waiting}
	}
	return describe(name, machine, nil, usage, now)
}

func TestTable(t *testing.T) {
	r := newReport([]host{
		hostWith("node1", "aabk"), hostWith("node2", "kk!"), hostWith("node3", ".."), hostWith("node4", ".."),
		unreachable("node5", "no answer\n  within 2s"), hostWith("login", ""),
	})
	const want = `HOST       GPU  MODEL           FREE GiB  LOAD  STATE    HOLDER
node1      0-1  H100 80GB HBM3  19 of 80  91%   claimed  alice: night (2h05m)
node1      2    H100 80GB HBM3  70 of 80  5%    busy     bob: python (pid 42)
node1      3    H100 80GB HBM3  80 of 80  0%    idle     kept for carol: big
node2      0-1  H100 80GB HBM3  80 of 80  0%    idle     kept for carol: big
node2      2    H100 80GB HBM3  -         -     faulty   lost
node[3-4]  0-1  H100 80GB HBM3  80 of 80  0%    idle
node5      -    -               -         -     down
login      -    no GPUs         -         -     -

node5: no answer within 2s

WAITING     GPUS  FOR  ON
carol: big  8     3m   node[1-2]

7 of 11 GPUs idle (3 kept), 1 faulty, 1 host down, 1 job waiting
held by alice 2, bob 1
`
	if diff := cmp.Diff(want, r.table(now)); diff != "" {
		t.Error(diff)
	}
}

func TestJSON(t *testing.T) {
	got, err := json.Marshal(newReport([]host{hostWith("a", "ak"), unreachable("b", "refused")}))
	const want = `{"hosts":[{"host":"a","reachable":true,"gpus":[` +
		`{"index":0,"model":"NVIDIA H100 80GB HBM3","state":"claimed","memory":85899345920,"memory_free":21474836480,"load":90,` +
		`"holders":[{"user":"alice","name":"night","since":"2030-01-02T09:55:00Z","pid":7,"gorun":true}]},` +
		`{"index":1,"model":"NVIDIA H100 80GB HBM3","state":"idle","memory":85899345920,"memory_free":85899345920,"load":0,` +
		`"holders":[],"kept_for":{"user":"carol","name":"big","since":"2030-01-02T11:57:00Z"}}]},` +
		`{"host":"b","reachable":false,"problem":"refused","gpus":[]}],` +
		`"waiting":[{"user":"carol","name":"big","since":"2030-01-02T11:57:00Z","gpus":8,"hosts":["a"]}]}`
	if diff := cmp.Diff(want, string(got)); diff != "" || err != nil {
		t.Error(diff, err)
	}
}

func TestWaitersAreInTheOrderOfTheirTickets(t *testing.T) {
	early, late := waiter{id: "early", ticket: 1}, waiter{id: "late", ticket: 2}
	r := newReport([]host{{Name: "a", waiting: []waiter{late}}, {Name: "b", waiting: []waiter{early, late}}})
	if len(r.Waiting) != 2 || r.Waiting[0].id != "early" || fmt.Sprint(r.Waiting[1].Hosts) != "[a b]" {
		t.Errorf("got %+v", r.Waiting)
	}
}

func TestScreenFitsTheTerminal(t *testing.T) {
	var hosts []host
	for i := range 64 {
		hosts = append(hosts, hostWith(fmt.Sprint("node", i+1), []string{"aaaa..bk", "..aaaa!."}[i%2]))
	}
	for _, size := range [][2]int{{80, 24}, {160, 50}, {160, 400}, {30, 10}, {1, 1}} {
		columns, rows := size[0], size[1]
		lines := newReport(hosts).screen(now, columns, rows)
		screen := strings.Join(lines, "\n")
		for _, line := range lines {
			if utf8.RuneCountInString(line) > columns || len(lines) > rows {
				t.Fatalf("%dx%d does not hold:\n%s", columns, rows, screen)
			}
		}
		if columns >= 80 && (!strings.Contains(screen, "node64") || !strings.Contains(screen, "carol: big")) {
			t.Errorf("%dx%d lacks a host or a waiting job:\n%s", columns, rows, screen)
		}
	}
}
