package event

import (
	"fmt"
	"strings"

	"github.com/gorun-hpc/gorun/internal/text"
)

// FetchProgress is the line that a terminal shows during a fetch. It counts bytes.
type FetchProgress struct{ Done, Total int64 }

func (e FetchProgress) Text() string {
	return fmt.Sprintf("gorun: %s of %s fetched", text.Size(e.Done), text.Size(e.Total))
}

// SlowFetch says the same now and then, for those who read a log.
type SlowFetch FetchProgress

func (e SlowFetch) Text() string { return FetchProgress(e).Text() + "\n" }

// FilesFetched says what has come back to one path of --fetch.
type FilesFetched struct {
	Path  string
	Hosts []string
	Files int
	Bytes int64
}

func (e FilesFetched) Text() string {
	return note("%s: fetched %s (%s) from %s", text.Word(e.Path), text.Plural(e.Files, "file"), text.Size(e.Bytes), text.List(e.Hosts))
}

// FetchedAside lists the fetched files that could not have their own names.
type FetchedAside struct{ Paths []string }

func (e FetchedAside) Text() string {
	return note("a newer file or another host's was in the way, so see also %s", firstPaths(e.Paths))
}

// LinksNotFetched lists symbolic links, as HOST:PATH, that could lead out of a fetched path.
type LinksNotFetched struct{ Links []string }

func (e LinksNotFetched) Text() string {
	return note("symbolic links that are absolute or contain .. were not fetched: %s", firstPaths(e.Links))
}

func firstPaths(paths []string) string {
	const most = 3
	var words []string
	for _, path := range paths[:min(len(paths), most)] {
		words = append(words, text.Word(path))
	}
	if len(paths) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(words, ", "), len(paths)-most)
	}
	return strings.Join(words, ", ")
}
