package jobtest

import (
	"os"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// pingStore is a Python function that says whether the store answers at an address.
const pingStore = `
import os, socket, struct, sys
def ping(address, port):
    try:
        with socket.create_connection((address, int(port))) as client:
            client.sendall(struct.pack("=BIB4s", 0, 0x3C85F7CE, 13, b"ping"))
            return "admitted" if client.recv(4) == b"ping" else "refused"
    except (BrokenPipeError, ConnectionResetError):
        return "refused"
`

func TestStoreOfOneHostRefusesOtherUsers(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		testenv.Missing(t, "root, to act as another user")
	}
	s := localSite(t)
	script := s.write("ping.py", pingStore+`
"".encode("idna")  # another user may be unable to import it
for user in 0, 65534, 65534:
    os.seteuid(user)
    print(user, ping(os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"]))
    os.seteuid(0)
`, 0o644)
	j := s.gorun("--no-gpu", "--nproc-per-node=1", testenv.Program(t, "python3"), script).begin().wantCleanExit(0)
	j.wantPrinted("0 admitted", 1).wantPrinted("65534 refused", 2)
	if n := strings.Count(j.stderr.String(), "store has refused a process of user 65534"); n != 1 {
		t.Errorf("the refusal is reported %d times\n%s", n, j)
	}
}

func TestStoreAdmitsOtherHostsOnlyInAJobOfSeveral(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	python := testenv.Program(t, "python3")
	for hosts, want := range map[string]string{"node1": "refused", "node1,node2": "admitted"} {
		_ = os.Remove(s.dir + "/go")
		script := `[ $RANK = 0 ] && echo "$MASTER_PORT ready"; ` + awaitGo
		j := s.gorun("--no-gpu", "--host", hosts, "--nproc-per-node=1", "sh", "-c", script).begin().await("ready", 1)
		port := strings.Fields(j.stdout.String())[0]
		got := s.cluster.Shell(t, "node2", `"$1" -c "$2" node1 "$3"`, python, pingStore+"print(ping(*sys.argv[1:]))", port)
		if strings.TrimSpace(got) != want {
			t.Errorf("in a job on %s, node2 is %s", hosts, got)
		}
		j.release().wantCleanExit(0)
	}
}
