package e2e

import (
	"fmt"
	"testing"
)

// Beyond 16 programs, a host is told only of its own.
func TestManyProgramsRunWhereTheyBelong(t *testing.T) {
	s := newSite(t, "node1", "node2")
	script := s.write("rank.sh", `echo $(hostname) $GORUN_RANK $1 $SEED $OMPI_NUM_APP_CTX`)
	var app string
	var want []string
	for i := range 20 {
		app += fmt.Sprintf("-n 1 -H %s -x SEED=%d sh %s arg%d\n", s.Hosts[i%2], i, script, i)
		want = append(want, fmt.Sprintf("%s %d arg%[2]d %[2]d 20", s.Hosts[i%2], i))
	}
	s.run("--app", s.write("app", app)).exits(0).prints(want...)
	broken := s.write("broken", app+"-n 1 -H node2 absent\n")
	s.run("--app", broken).exits(127, `node2: "absent" not found`).prints()
	s.run("check", "--app", broken).exits(1).shows(`"absent" not found`)
}
