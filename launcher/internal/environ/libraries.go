package environ

import (
	"path/filepath"
	"slices"
	"strings"
)

// Libraries is a set of the libraries that go wrong without any error in a process that lacks its rank's variables.
type Libraries uint8

// The members of Libraries.
const (
	MPI Libraries = 1 << iota // this also stands for gorun's Go library
	Torch
	CUDA

	AllLibraries = MPI | Torch | CUDA
)

// CleanEnvRemedy ends each message about a program that lacks its rank's variables.
const CleanEnvRemedy = "pass on the variables that $GORUN_CONTAINER_VARIABLES lists, or give --allow-clean-env if that is intended"

type library struct {
	is        Libraries
	files     []string // how the names of its shared objects start
	packages  []string // the Python packages that use it
	variables []string // with any of these it has been told what to do, by gorun or by a launcher that the rank runs
	harm      string
}

var libraries = []library{
	{
		MPI, []string{"libmpi.so", "libmpich.so", "libmpifort.so", "libmpi_"}, []string{"mpi4py"},
		[]string{"PMI_FD", "PMI_PORT", "PMIX_NAMESPACE"}, "runs as a job of one rank",
	},
	{
		Torch, []string{"libtorch_cpu.so"}, []string{"torch"},
		[]string{"RANK", "LOCAL_RANK"}, "runs as a job of one rank",
	},
	{
		CUDA, []string{"libcuda.so", "libcudart.so"}, []string{"torch", "jax"},
		[]string{"CUDA_VISIBLE_DEVICES"}, "may use any GPU of its host",
	},
}

func librariesWhere(holds func(library) bool) (found Libraries) {
	for _, l := range libraries {
		if holds(l) {
			found |= l.is
		}
	}
	return found
}

// LibrariesInFiles returns the libraries that are among some shared objects.
func LibrariesInFiles(paths []string) Libraries {
	return librariesWhere(func(l library) bool {
		return slices.ContainsFunc(paths, func(path string) bool {
			name := filepath.Base(path)
			return slices.ContainsFunc(l.files, func(start string) bool { return strings.HasPrefix(name, start) })
		})
	})
}

// LibrariesInUse returns the libraries that a process uses, given the files in its memory. It may have loaded others too:
// importing PyTorch loads CUDA, and in some builds MPI.
func LibrariesInUse(paths []string) Libraries {
	has := func(part string) bool {
		return slices.ContainsFunc(paths, func(path string) bool { return strings.Contains(path, part) })
	}
	isPython := slices.ContainsFunc(paths, func(path string) bool { return strings.HasPrefix(filepath.Base(path), "python") })
	used := LibrariesInFiles(paths) &^ CUDA
	if has("/nvidiactl") { // CUDA maps this device when it first uses a GPU
		used |= CUDA
	}
	if isPython && !has("/mpi4py/") {
		used &^= MPI
	}
	return used
}

// LibrariesInImports returns the libraries that some Python modules use, given their dotted names.
func LibrariesInImports(modules []string) Libraries {
	return librariesWhere(func(l library) bool {
		return slices.ContainsFunc(modules, func(module string) bool {
			top, _, _ := strings.Cut(module, ".")
			return slices.Contains(l.packages, top)
		})
	})
}

// LibrariesServed returns the libraries for which a process has a variable.
func LibrariesServed(has func(name string) bool) Libraries {
	return librariesWhere(func(l library) bool { return slices.ContainsFunc(l.variables, has) })
}

// Harm says what a program that uses the libraries does without its rank's variables. The set must not be empty.
func (set Libraries) Harm() string {
	return libraries[slices.IndexFunc(libraries, func(l library) bool { return set&l.is != 0 })].harm
}
