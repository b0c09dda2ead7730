package treetest

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

const module = "github.com/gorun-hpc/gorun/"

type importRule struct {
	folder string
	others []string
}

// mayImport says which of our folders each folder may import, besides itself. The first match counts.
var mayImport = []importRule{
	{"hostfile", []string{"internal/textfile"}},
	{"mapping/topology", []string{"internal/algotable", "internal/text"}},
	{"mapping", []string{"hostfile", "internal/text", "internal/textfile"}},
	{"launcher/internal/jobtest", []string{"collective"}}, // its ranks
	{"launcher", []string{"hostfile", "mapping", "internal"}},
	{"transport", []string{"internal"}},
	{"collective", []string{"transport", "mapping/topology", "internal"}},
	{"internal/bench", []string{"collective", "internal"}},
	{"internal/rig", []string{"collective", "transport", "internal"}},
	{"internal", nil},
	{"cmd", []string{"hostfile", "mapping", "launcher", "transport", "collective", "internal"}},
	{"examples", []string{"hostfile", "mapping", "launcher", "collective"}},
}

func within(path string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return path == folder || strings.HasPrefix(path, folder+"/") })
}

// goList returns a row of words for each package, with the module's name left off.
func goList(t *testing.T, args ...string) [][]string {
	t.Helper()
	list := exec.Command("go", append([]string{"list"}, args...)...)
	list.Dir, list.Stderr = testenv.Root(), os.Stderr
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	var rows [][]string
	for line := range strings.Lines(strings.ReplaceAll(string(out), module, "./")) {
		rows = append(rows, strings.Fields(line))
	}
	return rows
}

func TestImportRules(t *testing.T) {
	for _, row := range goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		pkg := strings.TrimPrefix(row[0], "./")
		rule := slices.IndexFunc(mayImport, func(r importRule) bool { return within(pkg, r.folder) })
		if rule < 0 {
			t.Errorf("%s is outside the layout", pkg)
			continue
		}
		for _, imported := range row[1:] {
			path, ours := strings.CutPrefix(imported, "./")
			if ours && !within(path, mayImport[rule].folder) && !within(path, mayImport[rule].others...) {
				t.Errorf("%s must not import %s", pkg, path)
			}
		}
	}
}

func TestTheLibraryStaysLight(t *testing.T) {
	for _, row := range goList(t, "-deps", "-f", "{{.ImportPath}} {{if not .Standard}}{{.CgoFiles}}{{end}}", "./collective") {
		for _, heavy := range []string{"ssh", "nvml", "cuda", "purego"} {
			if strings.Contains(row[0], heavy) {
				t.Errorf("collective links %s", row[0])
			}
		}
		if len(row) > 1 && row[1] != "[]" {
			t.Errorf("collective needs cgo for %s", row[0])
		}
	}
}

func TestProductsLinkNoTestSupport(t *testing.T) {
	for _, row := range goList(t, "-deps", "./cmd/...", "./examples/...") {
		if within(strings.TrimPrefix(row[0], "./"), "internal/rig") {
			t.Errorf("a command links %s", row[0])
		}
	}
}
