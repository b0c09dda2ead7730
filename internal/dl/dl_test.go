package dl

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unsafe"
)

func openLibc(t *testing.T) Library {
	t.Helper()
	libc, err := Open("libc.so.6")
	if err != nil {
		t.Fatal(err)
	}
	return libc
}

func TestResolveAndCall(t *testing.T) {
	var functions Table
	strlen, optional := functions.Declare("strlen", "p"), functions.Declare("no_such_function", "")
	if err := openLibc(t).Resolve(functions...); err == nil || err.Error() != "libc.so.6 lacks no_such_function" {
		t.Errorf("a missing function gave %v", err)
	}
	optional.Optional = true
	if err := openLibc(t).Resolve(functions...); err != nil || optional.Found() || !strlen.Found() {
		t.Fatalf("want strlen alone to be found, got %v", err)
	}
	text := []byte("four\x00")
	if n := strlen.Call(uintptr(unsafe.Pointer(&text[0]))); n != 4 {
		t.Errorf("strlen returned %d", n)
	}
}

func TestOpenNamesAMissingLibrary(t *testing.T) {
	path := filepath.Join(t.TempDir(), "libabsent.so")
	if _, err := Open(path); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v", err)
	}
}

func TestTheCEnvironmentIsSeparateFromGos(t *testing.T) {
	const name = "GORUN_TEST_DL"
	var getenv func(name string) string
	if err := openLibc(t).Bind("getenv", &getenv); err != nil {
		t.Fatal(err)
	}
	C().Setenv(name, "set", 1)
	defer C().Unsetenv(name)
	if getenv(name) != "set" || os.Getenv(name) != "" {
		t.Errorf("C has %q and Go has %q", getenv(name), os.Getenv(name))
	}
}
