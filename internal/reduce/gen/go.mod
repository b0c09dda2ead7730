// A module of its own keeps avo out of the module graph of gorun's users.
module github.com/gorun-hpc/gorun/internal/reduce/gen

go 1.26.0

require github.com/mmcloughlin/avo v0.6.0

require (
	golang.org/x/mod v0.44.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/tools v0.54.0 // indirect
)
