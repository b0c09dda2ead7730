package addrspace

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ianlancetaylor/demangle"
)

// maxNameBits limits a name to 1<<maxNameBits bytes.
const maxNameBits = 8

// preferredAlias picks the alias that a program would write: MPI_Barrier over PMPI_Barrier, and read over __read.
func preferredAlias(aliases []string) string {
	if aliases == nil {
		return ""
	}
	underscores := func(name string) int { return len(name) - len(strings.TrimLeft(name, "_")) }
	return slices.MinFunc(aliases, func(a, b string) int {
		return cmp.Or(cmp.Compare(underscores(a), underscores(b)), cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
	})
}

// sourceName turns a symbol into the name in the source.
func sourceName(symbol string) string {
	symbol, _, _ = strings.Cut(symbol, "@") // its version
	if name, err := demangle.ToString(symbol, demangle.NoParams, demangle.NoTemplateParams, demangle.NoEnclosingParams, demangle.MaxLength(maxNameBits)); err == nil {
		return name
	}
	symbol = symbol[:min(len(symbol), 1<<maxNameBits)]
	for _, clone := range []string{".cold", ".constprop.", ".isra.", ".part.", ".lto_priv.", ".localalias", ".llvm."} {
		symbol, _, _ = strings.Cut(symbol, clone)
	}
	return fortranName(symbol)
}

// fortranName undoes what gfortran and Intel's compilers add to a procedure's name.
func fortranName(symbol string) string {
	if module, name, ok := strings.Cut(symbol, "_MOD_"); ok && strings.HasPrefix(module, "__") {
		return module[2:] + "::" + name
	}
	name, marked := strings.CutSuffix(symbol, "_")
	if !marked || name != strings.ToLower(name) || strings.HasPrefix(name, "_") || strings.HasSuffix(name, "_") {
		return symbol
	}
	return strings.Replace(name, "_mp_", "::", 1)
}
