package testenv

import (
	"debug/elf"
	"slices"
	"strings"
	"testing"
)

// ParameterLetters returns C++ in which takes(f, "p48") says whether a C function has the parameters that a binding
// declares: p is a pointer, a digit is an integer of that many bytes, and h is the given struct, by value.
func ParameterLetters(byValue string) string {
	return `template <class T> constexpr char letter = __is_integral(T) || __is_enum(T) ? '0' + sizeof(T) : '?';
template <class T> constexpr char letter<T *> = 'p';
template <> constexpr char letter<` + byValue + `> = 'h';
template <class R, class... P> constexpr bool takes(R (*)(P...), const char *want) {
  return ((letter<P> == *want++) && ...) && !*want;
}
`
}

// WantExports fails the test unless a shared library's symbols that start with prefix are exactly those given.
func WantExports(t testing.TB, library, prefix string, want []string) {
	t.Helper()
	file, err := elf.Open(library)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	symbols, err := file.DynamicSymbols()
	if err != nil {
		t.Fatal(err)
	}
	var exported []string
	for _, symbol := range symbols {
		if strings.HasPrefix(symbol.Name, prefix) {
			exported = append(exported, symbol.Name)
		}
	}
	slices.Sort(exported)
	want = slices.Sorted(slices.Values(want))
	if !slices.Equal(exported, want) {
		t.Errorf("%s exports\n%v, want\n%v", library, exported, want)
	}
}
