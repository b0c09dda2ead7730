package fetch

import "testing"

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
