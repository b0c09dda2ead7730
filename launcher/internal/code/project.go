package code

import (
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// sources lets an agent describe the modules for each task of a sweep without reading them every time.
var sources sourceCache

// ExamineWithModules is like Examine, and also describes the files that the commands' scripts import or run.
func ExamineWithModules(commands []Command) wire.Code {
	found := Examine(commands)
	toFollow, listed := map[wire.CodeName]bool{}, map[wire.CodeName]bool{}
	for _, file := range found.Files {
		toFollow[file.CodeName], listed[file.CodeName] = file.Path != "", true
	}
	for _, script := range found.Places { // this adds `python -m` and entry points, which have no file of their own
		toFollow[script.CodeName] = true
	}
	for _, c := range commands {
		for _, word := range Words(c.Args) {
			script := wire.CodeName{Dir: c.Dir, Name: word.Name}
			if !toFollow[script] {
				continue
			}
			toFollow[script] = false
			for _, file := range c.describeModules(word) {
				if !listed[file.CodeName] {
					found.Modules, listed[file.CodeName] = append(found.Modules, file), true
				}
			}
		}
	}
	return found
}

// describeModules describes the files that Modules returns.
func (c Command) describeModules(word Word) []wire.CodeFile {
	described := map[string]wire.CodeFile{}
	search := c.newSearch()
	search.followsPlaces = true
	search.read = func(name string) source {
		parsed := sources.read(c.path(name))
		described[name] = parsed.file
		return parsed
	}
	modules := search.modulesOf(word)
	files := make([]wire.CodeFile, 0, len(modules))
	for _, module := range modules {
		file := described[module.Name]
		ok := file.Path != ""
		if !ok {
			file, ok = Command{WorkDir: c.WorkDir}.examine(Word{Name: module.Name, role: script})
		}
		if ok {
			file.CodeName = module.CodeName
			files = append(files, file)
		}
	}
	return files
}
