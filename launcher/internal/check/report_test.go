package check

import (
	"encoding/json"
	"testing"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
)

func TestViewsOfAReport(t *testing.T) {
	report := &Report{status: 255, Hosts: []*hostResult{
		{Host: "good", OK: true, Login: passed, Agent: passed, Slots: new(8), GPUs: new(8), gpusInUse: 2, Driver: "550", Network: passed},
		{Host: "odd", Login: passed, Agent: passed, GPUs: new(0), gpuTest: failed, Driver: "535", versionTest: failed, Network: failed},
		{Host: "down", Login: failed},
	}}
	report.problems.Add("no route", &pool.Host{Host: hostfile.Host{Name: "odd"}})
	report.problems.Add("no route", &pool.Host{Host: hostfile.Host{Name: "down"}})

	const want = `HOST  LOGIN   AGENT  SLOTS  GPUS          DRIVER   PROGRAM  NETWORK
good  ok      ok     8      8 (2 in use)  550      -        ok
odd   ok      ok     -      0 (!)         535 (!)  -        FAILED
down  FAILED  -      -      -             -        -        -

odd, down: no route
`
	if got := string(report.Table()); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}

	var decoded struct{ Hosts []map[string]any }
	if err := json.Unmarshal(report.JSON(), &decoded); err != nil {
		t.Fatal(err)
	}
	odd, down := decoded.Hosts[1], decoded.Hosts[2]
	if odd["gpus"] != 0.0 || odd["driver"] != "535" || odd["login"] != true || down["login"] != false || down["agent"] != nil {
		t.Errorf("the JSON is %s", report.JSON())
	}

	failure := event.Classify(report.Err(), event.NotStarted)
	if failure.Status != 255 || failure.Error() != "problems on 2 of 3 hosts" {
		t.Errorf("got status %d: %v", failure.Status, &failure)
	}
}
