package code

import "strings"

// Text returns a command's words, followed by the text of the scripts that it runs, directly or through shell scripts.
// It follows no imports. program is the path of the command's own program.
func (c Command) Text(program string) string {
	search := moduleSearch{command: c, isFile: map[string]bool{}, written: map[string]bool{}, skipsImports: true}
	for _, word := range append(Words(c.Args), Word{Name: program}) {
		word = c.locate(word)
		if c.isFile(word.Name) && (c.isShellScript(word) || c.isPython(word)) {
			search.addScript(word)
		}
	}
	parts := []string{strings.Join(c.Args, " ")}
	for _, name := range search.found {
		if !strings.HasPrefix(firstLine(c.path(name)), elfMagic) {
			parts = append(parts, c.readSource(name))
		}
	}
	return strings.Join(parts, "\n")
}
