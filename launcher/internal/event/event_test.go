package event

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/launcher/option"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// examples returns one of each event. TestEveryEvent fills in the fields that hold text.
func examples(t *testing.T) []Event {
	plan, err := mapping.PlaceOffline(mapping.Request{Hosts: []hostfile.Host{{Name: "node1", Slots: 2, GPUs: 2}}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	failure, rank := Failf(1, "it broke"), Rank{Number: 3, Host: "node1"}
	return []Event{
		SettingsIgnored{}, LauncherDiffers{}, SettingOrigin{}, VariableNotSet{}, HostShown{}, PortSuspected{}, CommandFailed{},

		RouteChosen{}, RouteFailed{}, StartedWithinStep{}, LoggedIn{}, CallbackExpected{}, AgentFound{}, FallbackUsed{},
		AllocationUncertain{}, OutsideAllocation{}, LoginsPending{ByCause: map[string][]string{"refused": {"node1"}}},
		AddressesFound{Addresses: []hostnet.Address{{Prefix: netip.MustParsePrefix("10.0.0.1/24")}}},
		StartProgress{}, StartProgressEnded{}, SlowStart{},

		PlanChosen{Plan: plan, Show: option.ShowRanks}, PlannerNote{}, PlanChanged{}, HostsLeftOut{}, ClaimSkipped{},
		WaitingForCards{}, WaitEnded{},
		DirectoryMissing{}, FileStuck{}, ShownRankMissing{}, SparesWithoutRestarts{},
		HardwareOnTrial{Names: []string{"node1"}},
		SuspectsAvoided{Suspects: []Suspect{{"node1", "why"}}},
		RendezvousChosen{}, RankSpawned{Rank: rank, CPUs: topology.NewCPUSet(1, 2)}, SpawnKeyIgnored{}, SpawnMayHang{},

		RDMAAdvice{}, RankSuspended{Rank: rank}, Stalled{}, DeadlockWhileEnding{}, SlowEnding{}, Abandoned{}, SuspendRefused{}, StoreRefused{},
		Restarting{Failure: failure}, FailureTolerated{Failure: failure}, Ending{Failure: failure}, ControlUnavailable{},
		ConnectUnanswered{Rank: rank}, CleanStartSeen{Rank: rank}, Preempted{}, Leftovers{}, Snapshot{Ranks: []RankState{{Rank: rank}}},

		HealthFinding{}, SlowHealthCheck{},

		LogsRedirected{}, LogsMovedAside{}, WriteFailed{}, OutputIncomplete{}, FilesMovedAside{}, FilesLeft{}, AlreadyOver{},
		FetchProgress{}, SlowFetch{}, FilesFetched{}, FetchedAside{}, LinksNotFetched{},
		ProfileIncomplete{}, ProfileWritten{},

		KeyboardGiven{Rank: rank}, KeyboardAwaited{Rank: rank}, KeyboardInBackground{Rank: rank}, BarsHidden{},

		SweepStarted{}, SweepProgress{}, SweepProgressNote{}, TaskFailed{}, TaskPutBack{}, SweepEnded{}, SweepDraining{}, SweepHostDown{}, SweepHostBack{},
		SweepHostUnfit{}, SweepCardLost{}, SweepAwaitsLostRuns{}, ScriptChanged{}, JournalDamaged{},
		VariablesChanged{}, SweepTasksSignalled{},

		RecordSkipped{}, RecordIncomplete{}, LogoutHazard{}, Attached{}, Left{},
	}
}

// withMarkers gives each of an event's fields of type string or []string a value of its own, and returns those values.
func withMarkers(e Event) (_ Event, markers []string) {
	value := reflect.New(reflect.TypeOf(e)).Elem()
	value.Set(reflect.ValueOf(e))
	for field, member := range value.Fields() {
		marker := "some" + field.Name
		switch member.Interface().(type) {
		case string:
			member.SetString(marker)
		case []string:
			member.Set(reflect.ValueOf([]string{marker}))
		default:
			continue
		}
		markers = append(markers, marker)
	}
	return value.Interface().(Event), markers
}

func TestEveryEvent(t *testing.T) {
	withoutExample, kinds := declaredEvents(t), map[string]bool{}
	at := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	for _, example := range examples(t) {
		e, markers := withMarkers(example)
		delete(withoutExample, reflect.TypeOf(e).Name())
		kind, text := Kind(e), e.Text()
		if kinds[kind] || !regexp.MustCompile(`^[a-z]{2,}(-[a-z]{2,})*$`).MatchString(kind) {
			t.Errorf("%T has the kind %q, which is taken or is not made of words", e, kind)
		}
		kinds[kind] = true

		_, clearsProgress := e.(StartProgressEnded)
		wantsNewline := DisplayOf(e) != ProgressLine
		if (text == "") != clearsProgress || strings.HasSuffix(text, "\n") != wantsNewline || strings.Contains(text, "%!") {
			t.Errorf("%T has the text %q", e, text)
		}

		encoded, err := json.Marshal(Entry{Time: at, Event: e})
		var decoded struct {
			Time   time.Time
			Kind   string
			Fields map[string]any
		}
		err = cmp.Or(err, json.Unmarshal(encoded, &decoded))
		if err != nil || !decoded.Time.Equal(at) || decoded.Kind != kind || decoded.Fields == nil {
			t.Errorf("%T has the JSON %s (%v)", e, encoded, err)
		}
		for _, marker := range markers {
			if !strings.Contains(text, marker) || !strings.Contains(string(encoded), marker) {
				t.Errorf("%T does not show %s in both %q and %s", e, marker, text, encoded)
			}
		}
	}
	for name := range withoutExample {
		t.Errorf("add %s to the examples", name)
	}
}

func TestKind(t *testing.T) {
	for want, e := range map[string]Event{"hosts-left-out": HostsLeftOut{}, "rdma-advice": RDMAAdvice{}, "stalled": Stalled{}} {
		if got := Kind(e); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestClassify(t *testing.T) {
	lost := &Failure{Status: 255, Rank: -1, Host: "node1", Err: errors.New("lost")}
	for _, c := range []struct {
		err    error
		cause  Cause
		status int
		host   string
	}{
		{errors.New("a mistake"), NotStarted, 2, ""},
		{fmt.Errorf("planning: %w", lost), NotStarted, 255, "node1"},
		{Failf(124, "late"), Timeout, 124, ""},
		{Failf(130, "interrupted"), Stopped, 130, ""},
	} {
		got := Classify(c.err, NotStarted)
		if got.Cause != c.cause || got.Status != c.status || got.Host != c.host || got.Error() != c.err.Error() {
			t.Errorf("%v: got %#v", c.err, got)
		}
	}
}

func TestAFailuresReport(t *testing.T) {
	failure := Failf(1, "rank 0 exited")
	failure.Stderr, failure.Crash = []byte("1\n2\n3\n4\n5\n10%\r90%\n"), []string{"ValueError"}
	failure.AlsoFailed, failure.StoppedCount = []int{3, 1, 2}, 1
	const want = `rank 0 exited
  its error:
  | ValueError
  its last lines:
  | 2
  | 3
  | 4
  | 5
  | 90%
  then ranks 1-3 failed too, and gorun ended 1 rank`
	if got := failure.Error(); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
