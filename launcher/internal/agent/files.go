package agent

import (
	"path/filepath"

	"github.com/gorun-hpc/gorun/launcher/internal/agent/storage"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// listResults lists what --fetch asks for.
func (j *job) listResults(request wire.ListResults) wire.Results {
	resolver := j.host.Load().resolver
	path := request.Path
	if !filepath.IsAbs(path) {
		path = filepath.Join(resolver.Dir(request.Dir), path)
	}
	return storage.ListResults(path, resolver.Staged)
}
