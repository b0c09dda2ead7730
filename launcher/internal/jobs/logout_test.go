package jobs

import (
	"strings"
	"testing"
)

func TestLogoutHazards(t *testing.T) {
	const (
		session = "0::/user.slice/user-1000.slice/session-c7.scope\n"
		manager = "0::/user.slice/user-1000.slice/user@1000.service/app.slice/run-r1.scope\n"
	)
	for _, c := range []struct {
		login
		logind, want string
	}{
		{login{user: "ann", cgroups: session, lingers: true}, "b true\nas 0\nas 0\n", "systemd-run --user --scope"},
		{login{user: "ann", cgroups: session}, "b false\nas 0\nas 0\n", ""},
		{login{user: "ann", cgroups: session}, "b true\nas 0\nas 2 \"root\" \"ann\"\n", ""},
		{login{user: "ann", cgroups: session}, "b false\nas 1 \"ann\"\nas 0\n", "KillUserProcesses"},
		{login{user: "ann", cgroups: session}, "b true\nas 1 \"anna\"\nas 0\n", ""},
		{login{user: "root", cgroups: session}, "b true\nas 0\nas 0\n", ""},
		{login{user: "ann", cgroups: session}, "", ""},
		{login{user: "ann", cgroups: "0::/system.slice/ssh.service\n"}, "b true\nas 0\nas 0\n", ""},
		{login{user: "ann", cgroups: manager}, "", "enable-linger"},
		{login{user: "ann", cgroups: manager, lingers: true}, "b true\nas 0\nas 0\n", ""},
		{login{allocation: "77"}, "", "job 77"},
		{login{needsKerberos: true}, "", "krenew"},
	} {
		c.login.logind = func() string { return c.logind }
		var got string
		for _, hazard := range c.hazards() {
			got += hazard.Text()
		}
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
