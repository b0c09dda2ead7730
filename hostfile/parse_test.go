package hostfile

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// show writes hosts in the form of a hostfile, with ; for a line end.
func show(hosts []Host) string {
	lines := make([]string, len(hosts))
	for i, h := range hosts {
		lines[i] = h.Name
		for _, setting := range []struct {
			key   string
			value int
		}{{"slots", h.Slots}, {"max_slots", h.MaxSlots}, {"gpus", h.GPUs}, {"port", h.Port}} {
			if setting.value != 0 {
				lines[i] += fmt.Sprintf(" %s=%d", setting.key, max(setting.value, 0))
			}
		}
		if h.User != "" {
			lines[i] += " user=" + h.User
		}
	}
	return strings.Join(lines, ";")
}

func parse(text string) ([]Host, error) { return Parse(strings.NewReader(text), "hosts") }

func TestParse(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("a slots=4\r\nb\r\n")
	for text, want := range map[string]string{
		"a slots=4\nb\n":                        "a slots=4;b",
		"\ufeffa\tSLOTS = 4\r\n\r\nb":           "a slots=4;b",
		"a\u00a0slots =4\rb\u200b\r":            "a slots=4;b",
		"# top\n  a:4 # four\n// old\n\ufeffb":  "a slots=4;b",
		utf16:                                   "a slots=4;b",
		"me@a:2 max-slots=3 gpus=0 port=2222":   "a slots=2 max_slots=3 gpus=0 port=2222 user=me",
		"a cpu=2 username=me\nb count=0":        "a slots=2 user=me;b slots=0",
		"me@corp.test@a":                        "a user=me@corp.test",
		"n[08-10, 3]x slots=2":                  "n08x slots=2;n09x slots=2;n10x slots=2;n3x slots=2",
		"r[1-2]n[9-10]:1":                       "r1n9 slots=1;r1n10 slots=1;r2n9 slots=1;r2n10 slots=1",
		"a\nb\na\na":                            "a slots=3;b",
		"a slots=2\na gpus=4":                   "a slots=3 gpus=4",
		"a:2222":                                "a slots=2222",
		"n.east.test\nn.west.test":              "n.east.test;n.west.test",
		"fd00::1:2\n[fd00::1]:2\n[::1]":         "fd00::1:2;fd00::1 slots=2;::1",
		"me@[fe80::1%eth0]:3":                   "fe80::1%eth0 slots=3 user=me",
		"127.0.0.1 port=22\n127.0.0.1 port=222": "127.0.0.1 port=22;127.0.0.1 port=222",
	} {
		if hosts, err := parse(text); err != nil || show(hosts) != want {
			t.Errorf("%q gives %q, %v; want %q", text, show(hosts), err, want)
		}
	}
}

func TestParseErrors(t *testing.T) {
	for text, want := range map[string]string{
		"":                                 "hosts:1: no hosts",
		"# none\n\n":                       "hosts:2: no hosts",
		"a\nn[1-":                          `hosts:2: "n[1-": the range has no closing`,
		"n[3-1]":                           "backwards",
		"n[a-c]":                           "holds numbers",
		"n[]":                              "holds numbers",
		"n1]":                              "cannot contain ']'",
		"a slots=x":                        `hosts:1: "slots=x": want a whole number`,
		"a slots=-1":                       `"slots=-1"`,
		"a slots=":                         `"slots="`,
		"a slots=99999999999999999999":     "1000000",
		"a slot=2":                         `"slot=2": unknown key`,
		"a:2 ifhn=b":                       "--iface",
		"a 4":                              "such as slots=4",
		"a b":                              `"b": want key=value`,
		"a,4":                              "cannot contain ','",
		"slots=4":                          "host name must come",
		"a:":                               `"a:": slots`,
		"a:22:4":                           "port=N",
		"a:2222 slots=4":                   "port=N",
		"a port=0":                         "65535",
		"x@a user=y":                       "user is given twice",
		"b\na\nb:2\nb:2":                   `hosts:4: "b:2": b already has a slot count at hosts:3`,
		"n[8-10]:1\nn9 slots=1":            `hosts:2: "n9": n9 already has a slot count at hosts:1`,
		"a slots=2\nb\na slots=2":          `hosts:3: "a": a already has a slot count at hosts:1`,
		"a gpus=1\na gpus=2":               "another value for gpus",
		"a slots=4 max_slots=2":            "more than max_slots",
		"-oProxyCommand":                   "cannot start with '-'",
		"+n0":                              "cannot start with '+'",
		"-l@a":                             "cannot start with '-'",
		"a;reboot":                         "cannot contain ';'",
		"a\x00":                            "control characters",
		"n[0-999999999999]":                "limit of 1000000 hosts",
		"n[1-1000]x[1-1000]y[1-1000]":      "limit of 1000000 hosts",
		"a\nn[1-1000000]":                  "limit of 1000000 hosts",
		strings.Repeat("a", 1<<20):         "at most 255 bytes",
		strings.Repeat("#", MaxFileSize+1): "limit of 16 MiB",
	} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), want) || len(err.Error()) > 200 {
			t.Errorf("%.40q gives %.300v; want %q", text, err, want)
		}
	}
}

func TestParseList(t *testing.T) {
	for text, want := range map[string]string{
		"a:2,b,":             "a slots=2;b slots=1",
		"b, a ,b":            "b slots=2;a slots=1",
		"a:2,a:3":            "a slots=5",
		"n[1,3]:2,[::1]":     "n1 slots=2;n3 slots=2;::1 slots=1",
		"a:*,me@b port=2222": "a;b slots=1 port=2222 user=me",
	} {
		if hosts, err := ParseList(text); err != nil || show(hosts) != want {
			t.Errorf("%q gives %q, %v; want %q", text, show(hosts), err, want)
		}
	}
	for _, text := range []string{"", ",", "a:x", "a:*,a", "a:1000000,a"} {
		if _, err := ParseList(text); err == nil || !strings.HasPrefix(err.Error(), "--host: ") {
			t.Errorf("%q gives %v", text, err)
		}
	}
}

func TestPortHint(t *testing.T) {
	for text, want := range map[string]bool{"a:2222": true, "a:22": true, "a:8": false, "a slots=2222": false, "a:2222 port=22": false} {
		hosts, err := parse(text)
		if err != nil || strings.Contains(hosts[0].PortHint(), "port=") != want {
			t.Errorf("%q gives %v, %v", text, hosts, err)
		}
	}
}

// checkHosts requires that hosts, written out plainly, read back the same.
func checkHosts(t *testing.T, hosts []Host) {
	text := show(hosts)
	again, err := parse(strings.ReplaceAll(text, ";", "\n"))
	if len(text) < MaxFileSize && (err != nil || show(again) != text) {
		t.Fatalf("%q reads back as %q, %v", text, show(again), err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("me@n[01-03,9]:2 max_slots = 4 gpus=0 port=22\r\n[::1]:2 # note\nb\nb")
	f.Fuzz(func(t *testing.T, text string) {
		if hosts, err := parse(text); err == nil {
			checkHosts(t, hosts)
		}
	})
}

func FuzzParseList(f *testing.F) {
	f.Add("a:2,n[1,3-4],b:*,fd00::1,")
	f.Fuzz(func(t *testing.T, text string) {
		if hosts, err := ParseList(text); err == nil {
			checkHosts(t, hosts)
		}
	})
}
