package dl

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func TestRedirectChangesOnlyThatLibrarysCalls(t *testing.T) {
	const source = "#include <unistd.h>\nint ask(void) { return getpid(); }"
	for _, linking := range []string{"-Wl,-z,lazy", "-Wl,-z,relro,-z,now", "-Wl,-z,norelro", "-fno-plt"} {
		path := filepath.Join(t.TempDir(), "libask.so")
		gcc := exec.Command(testenv.Program(t, "gcc"), "-shared", "-fPIC", linking, "-o", path, "-x", "c", "-")
		gcc.Stdin = strings.NewReader(source)
		if out, err := gcc.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		library, err := OpenGlobal(path)
		if err != nil {
			t.Fatal(err)
		}
		if err := library.Redirect("getpid", func() int32 { return -7 }); err != nil {
			t.Fatal(err)
		}
		for name, want := range map[string]int{"ask": -7, "getpid": os.Getpid()} {
			var function func() int32
			if err := library.Bind(name, &function); err != nil {
				t.Fatal(err)
			}
			if got := int(function()); got != want {
				t.Errorf("linked with %s, %s returns %d, want %d", linking, name, got, want)
			}
		}
		if err := library.Redirect("accept", func() {}); err == nil {
			t.Error("a function that the library does not call was redirected")
		}
	}
}
