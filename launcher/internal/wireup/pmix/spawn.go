package pmix

import (
	"cmp"
	"slices"
	"strings"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// ignoredDirectives maps the directives that gorun does not follow to the MPI_Info keys that they come from.
// Other directives are not reported, because libraries add some that the user never asked for.
var ignoredDirectives = map[string]string{
	"pmix.hostfile":     "hostfile",
	"pmix.addhost":      "add-host",
	"pmix.addhostfile":  "add-hostfile",
	"pmix.prefix":       "ompi_prefix",
	"pmix.mapby":        "map_by",
	"pmix.ppr":          "npernode",
	"pmix.rankby":       "rank_by",
	"pmix.bindto":       "bind_to",
	"pmix.preloadbin":   "ompi_preload_binary",
	"pmix.preloadfiles": "ompi_preload_files",
	"pmix.stdin":        "ompi_stdin_target",
}

func spawn(client *proc, directives *info, count int, apps *app, appCount int, function, argument uintptr) status {
	s, job := serving(client)
	if s == nil {
		return notSupported
	}
	request := wire.Spawn{Rank: int(client.rank)}
	for _, a := range unsafe.Slice(apps, appCount) {
		program := wire.Program{Args: texts(a.args), Env: texts(a.env), Dir: unix.BytePtrToString(a.dir)}
		command := wire.Command{Program: program, Ranks: int(a.ranks)}
		command.Args = append([]string{unix.BytePtrToString(a.command)}, command.Args[min(len(command.Args), 1):]...)
		for _, hint := range slices.Concat(unsafe.Slice(directives, count), unsafe.Slice(a.infos, a.infoCount)) {
			switch name := hint.name(); {
			case name == "pmix.wdir" && hint.kind == typeString:
				command.Dir = cmp.Or(hint.text(), command.Dir)
			case name == "pmix.host" && hint.kind == typeString:
				command.Hosts = hint.text()
			case name == "pmix.nonpmi":
				request.Detached = hint.isTrue()
			case ignoredDirectives[name] != "":
				request.Ignored = append(request.Ignored, ignoredDirectives[name])
			case strings.HasPrefix(name, "pmix.envar."):
				request.Ignored = append(request.Ignored, name)
			}
		}
		request.Commands = append(request.Commands, command)
	}
	job.Agent.Spawn(request, func(world int) {
		s.whileOpen(func() {
			var memory arena
			defer memory.free()
			name := newProc(s.namespace(world), 0).namespace
			purego.SyscallN(function, uintptr(success), place(&memory, name), argument)
		})
	})
	return success
}
