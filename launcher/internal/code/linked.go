package code

import (
	"bytes"
	"debug/elf"
	"io"

	"github.com/gorun-hpc/gorun/launcher/internal/environ"
)

// maxConstants is how much of a program's constant data is searched for an MPI that is linked into it.
const maxConstants = 64 << 20

// LinkedLibraries returns those that a compiled program itself asks the loader for, or has linked in.
func LinkedLibraries(path string) environ.Libraries {
	file, err := elf.Open(path)
	if err != nil {
		return 0
	}
	defer file.Close()
	names, _ := file.ImportedLibraries() // a static program has none
	linked := environ.LibrariesInFiles(names)
	if linked&environ.MPI == 0 && containsMPI(file) {
		linked |= environ.MPI
	}
	return linked
}

// containsMPI recognises an MPI by its strings, since a program may have lost its symbols. Every MPI names its functions
// in error messages, and reads one of the launchers' variables. gorun has these strings too, so Go programs are left out.
func containsMPI(file *elf.File) bool {
	section := file.Section(".rodata")
	if section == nil || file.Section(".go.buildinfo") != nil {
		return false
	}
	constants, _ := io.ReadAll(io.LimitReader(section.Open(), maxConstants))
	has := func(text string) bool { return bytes.Contains(constants, []byte(text)) }
	return has("MPI_Comm_rank") && (has("PMI_FD") || has("PMIX_"))
}
