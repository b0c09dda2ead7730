package control

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/record"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor"
	"github.com/gorun-hpc/gorun/mapping"
)

// serve starts a Server whose supervisor always gives one answer.
func serve(t *testing.T, answer supervisor.Answer) {
	readiness := func() event.Readiness { return event.Readiness{Ready: 1, Hosts: 2, Pending: []string{"node2"}} }
	server, err := Listen(Job{
		Programs: []string{"train"}, Started: time.Now(), Readiness: readiness,
		ID: func() string { return "" }, State: func() (record.State, string) { return record.Running, "" },
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	go func() {
		for {
			select {
			case request := <-server.Requests():
				request.Reply <- answer
			case <-server.closed:
				return
			}
		}
	}()
}

func TestTextAndJSONAreViewsOfOneAnswer(t *testing.T) {
	rank := event.RankState{Rank: event.Rank{Host: "node1", GPUs: []mapping.GPU{{Index: 2}}}}
	rank.Report.PID, rank.Report.State, rank.Report.Memory = 42, "sleeping", 3<<20
	snapshot := &event.Snapshot{Summary: "rank 0 waits", Ranks: []event.RankState{rank}}
	for want, c := range map[record.State]struct {
		answer  supervisor.Answer
		summary string
		text    string
	}{
		record.Starting: {supervisor.Answer{}, "1 of 2 hosts ready; waiting for node2", "\nstarting: 1 of 2"},
		record.Waiting:  {supervisor.Answer{Attempt: 3, Due: time.Now().Add(time.Hour)}, "restart 3 begins in ", "\nwaiting: restart 3"},
		record.Running:  {supervisor.Answer{Snapshot: snapshot}, "rank 0 waits", "0     node1  42   sleeping  3 MiB   2    -\n"},
	} {
		t.Run(string(want), func(t *testing.T) {
			serve(t, c.answer)
			var table, object bytes.Buffer
			var decoded struct{ Jobs []jobJSON }
			err := errors.Join(
				WriteStatus(t.Context(), &table, Query{PID: os.Getpid()}),
				WriteStatus(t.Context(), &object, Query{PID: os.Getpid(), JSON: true}),
				json.Unmarshal(object.Bytes(), &decoded))
			if err != nil || len(decoded.Jobs) != 1 {
				t.Fatalf("got %s and %v", &object, err)
			}
			if job := decoded.Jobs[0]; job.State != want || !strings.HasPrefix(job.Summary, c.summary) || job.Ranks == nil {
				t.Errorf("the JSON is %s", &object)
			}
			if got := table.String(); !strings.Contains(got, ": train, started ") || !strings.Contains(got, c.text) {
				t.Errorf("the text is %q", got)
			}
		})
	}
}

func TestNoJobIsAnError(t *testing.T) {
	var out bytes.Buffer
	err := WriteStatus(t.Context(), &out, Query{PID: os.Getpid(), JSON: true})
	if !strings.Contains(fmt.Sprint(err), "is not a job of yours") || !strings.Contains(out.String(), `"jobs": []`) {
		t.Errorf("got %q and %v", &out, err)
	}
}
