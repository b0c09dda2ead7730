package code

import (
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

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
			var names []wire.CodeName
			for _, module := range c.Modules(word, nil) {
				if !listed[module.CodeName] {
					// The name has no Dir yet, as the command's WorkDir is where that leads on this host.
					names, listed[module.CodeName] = append(names, wire.CodeName{Name: module.Name}), true
				}
			}
			for _, file := range ExamineModules(names, c.WorkDir).Files {
				file.Dir = c.Dir
				found.Modules = append(found.Modules, file)
			}
		}
	}
	return found
}
