package fetch

import (
	"encoding/gob"
	"errors"
	"os"
	"strings"
	"testing"
)

func TestNamesStayWithinThePath(t *testing.T) {
	tree, file := &destination{}, &destination{only: "model"}
	for _, listed := range []string{"", "..", "../a", "/a", "a/../../b", "a//b", "a/"} {
		for _, d := range []*destination{tree, file} {
			if name, err := d.nameFor(listed); err == nil {
				t.Errorf("%q became %q", listed, name)
			}
		}
	}
	if name, err := file.nameFor("other"); err == nil {
		t.Errorf("a path that is a file got %q beside it", name)
	}
	for target, want := range map[string]bool{"a": true, "a/b": true, ".": true, "..": false, "a/../b": false, "/a": false} {
		if leadsDown(target) != want {
			t.Errorf("leadsDown(%q) is not %v", target, want)
		}
	}
}

func TestNewerLedgerIsRefused(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	l, err := openLedger(t.Context(), "/project")
	if err != nil {
		t.Fatal(err)
	}
	file, err := os.Create(l.path)
	if err := errors.Join(err, gob.NewEncoder(file).Encode(ledgerVersion+1), file.Close(), l.close()); err != nil {
		t.Fatal(err)
	}
	if _, err := openLedger(t.Context(), "/project"); err == nil || !strings.Contains(err.Error(), "a newer gorun") {
		t.Errorf("got %v", err)
	}
}
