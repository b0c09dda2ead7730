package event

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// declaredEvents returns the names of this package's types that have a Text method.
func declaredEvents(t *testing.T) map[string]bool {
	names := map[string]bool{}
	for _, file := range sourceFiles(t, token.NewFileSet(), "launcher/internal/event") {
		for _, decl := range file.Decls {
			if method, ok := decl.(*ast.FuncDecl); ok && method.Recv != nil && method.Name.Name == "Text" {
				names[types.ExprString(method.Recv.List[0].Type)] = true
			}
		}
	}
	return names
}

// sourceFiles parses the product's Go files below a folder, and returns them by their paths from the top of the tree.
func sourceFiles(t *testing.T, positions *token.FileSet, folder string) map[string]*ast.File {
	files := map[string]*ast.File{}
	err := fs.WalkDir(os.DirFS(testenv.Root()), folder, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.Name() == "testdata" || entry.Name() == "jobtest":
			return fs.SkipDir
		case strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go"):
			files[path], err = parser.ParseFile(positions, filepath.Join(testenv.Root(), path), nil, parser.SkipObjectResolution)
		}
		return err
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("%d files in %s: %v", len(files), folder, err)
	}
	return files
}

// A bypass is a way to reach the user without an event.
type bypass struct {
	name string
	// code matches the outline of a node.
	code string
	// unless matches uses that write no message, and allowedIn matches the paths of the files that may do this.
	unless, allowedIn string
}

// onHosts matches the code that runs in an agent. Its streams lead to the launcher or into a rank's output, and not to the user.
const onHosts = `^launcher/internal/(agent/|wireup/|remote/.*(agent|callback))`

var bypasses = []bypass{
	{name: "a line with gorun's prefix", code: "^[\"`]gorun: ", allowedIn: `^launcher/internal/event/`},
	{name: "printing", code: `^(fmt\.Print|s?log\.|print(ln)?\()`, allowedIn: onHosts},
	{
		name:      "a write to standard error",
		code:      `\b(os|j|[jJ]ob|options)\.Stderr\b`,
		unless:    `^(event\.Write|launcher\.Notify|output\.(TerminalSize|Locate)|cmp\.Or)\(`,
		allowedIn: `^launcher/internal/output/|` + onHosts,
	},
	{
		name:      "a write to standard output",
		code:      `\b(os|j|[jJ]ob|options)\.Stdout\b`,
		unless:    `^(output\.(TerminalSize|Locate)|cmp\.Or)\(`,
		allowedIn: `^cmd/|^launcher/internal/output/|` + onHosts, // a command's results, such as its help, go there
	},
	{name: "text passed off as a rank's", code: `\b(Out|logs)\.Write\(`, allowedIn: `^launcher/internal/driver/session\.go$`},
	{name: "text passed off as a result", code: `\.WriteResult\(`, allowedIn: `^launcher/run\.go$`},
	{name: "lines that are not an event's", code: `\.addOwnLines\(`, unless: `\((e\.Text|"")\)$`, allowedIn: `^$`},
}

// findBypasses returns a description of each place in a file that writes to the user without an event.
func findBypasses(positions *token.FileSet, path string, file *ast.File) (found []string) {
	type rule struct {
		name         string
		code, unless *regexp.Regexp
	}
	var rules []rule
	for _, b := range bypasses {
		if !regexp.MustCompile(b.allowedIn).MatchString(path) {
			rules = append(rules, rule{b.name, regexp.MustCompile(b.code), regexp.MustCompile(cmp.Or(b.unless, "^$"))})
		}
	}
	ast.Inspect(file, func(node ast.Node) bool {
		if code := outline(node); code != "" {
			for _, r := range rules {
				if r.code.MatchString(code) && !r.unless.MatchString(code) {
					found = append(found, fmt.Sprintf("%v: %s", positions.Position(node.Pos()), r.name))
				}
			}
		}
		return true
	})
	return found
}

// outline returns the source of a literal, of a field that is assigned, or of a call with only its simple arguments.
// For other nodes it returns "".
func outline(node ast.Node) string {
	switch node := node.(type) {
	case *ast.BasicLit:
		return node.Value
	case *ast.AssignStmt:
		if value, ok := node.Rhs[0].(*ast.SelectorExpr); ok {
			return "= " + types.ExprString(value)
		}
	case *ast.CallExpr:
		var args []string
		for _, arg := range node.Args {
			switch arg := arg.(type) {
			case *ast.SelectorExpr, *ast.BasicLit:
				args = append(args, types.ExprString(arg))
			case *ast.CallExpr:
				args = append(args, types.ExprString(arg.Fun))
			}
		}
		return types.ExprString(node.Fun) + "(" + strings.Join(args, ", ") + ")"
	}
	return ""
}

func TestEventsAreTheOnlyWayToTheUser(t *testing.T) {
	positions := token.NewFileSet()
	for _, folder := range []string{"launcher", "cmd/gorun"} {
		for path, file := range sourceFiles(t, positions, folder) {
			for _, found := range findBypasses(positions, path, file) {
				t.Errorf("%s; declare an event, and emit that", found)
			}
		}
	}
}

func TestBypassesAreFound(t *testing.T) {
	for statement, want := range map[string]bool{
		`fmt.Fprintln(os.Stderr, "careful")`:                true,
		`os.Stderr.WriteString("careful")`:                  true,
		`fmt.Fprintf(s.Job.Stderr, "careful")`:              true,
		`s.Job.Stderr.Write(note)`:                          true,
		`blocking.Write(job.Stdout, note)`:                  true,
		`w := job.Stderr`:                                   true,
		`fmt.Println("careful")`:                            true,
		`log.Printf("careful")`:                             true,
		`note := "gorun: careful"`:                          true,
		`s.Out.Write(0, true, note, nil)`:                   true,
		`s.Out.WriteResult(note)`:                           true,
		`m.addOwnLines(fmt.Sprintf(format, args...))`:       true,
		`s.Out.Emit(event.SuspendRefused{})`:                false,
		`event.Write(s.Job.Stderr, event.SuspendRefused{})`: false,
	} {
		positions := token.NewFileSet()
		file, err := parser.ParseFile(positions, "", "package p; func f() { "+statement+" }", 0)
		if err != nil {
			t.Fatal(err)
		}
		if found := findBypasses(positions, "launcher/internal/prepare/new.go", file); (found != nil) != want {
			t.Errorf("%s: found %q", statement, found)
		}
	}
}
