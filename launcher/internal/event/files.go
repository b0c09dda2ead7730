package event

import (
	"fmt"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/timeline"
)

// LogsRedirected says that another job has the directory of --output-dir.
type LogsRedirected struct{ Wanted, Used string }

func (e LogsRedirected) Text() string {
	return note("another job is writing to %s, so this job's logs are in %s", e.Wanted, e.Used)
}

// LogsMovedAside says where an earlier job's logs have gone.
type LogsMovedAside struct{ Dir string }

func (e LogsMovedAside) Text() string { return note("the logs of an earlier job are in %s", e.Dir) }

// WriteFailed reports the first failed write to a stream or to the logs.
type WriteFailed struct{ Destination, Cause string }

func (e WriteFailed) Text() string {
	return note("%s will have gaps, but the ranks go on: %s", e.Destination, e.Cause)
}

// OutputIncomplete says what one destination lacks at the end, when the user has that output elsewhere.
type OutputIncomplete struct{ Loss string }

func (e OutputIncomplete) Text() string { return note("%s", e.Loss) }

// FilesMovedAside says where files have gone that staging would have overwritten.
type FilesMovedAside struct {
	Hosts []string
	Dir   string
}

func (e FilesMovedAside) Text() string {
	return note("%s: earlier ranks had written files under the names of staged ones; those were moved to %s", text.List(e.Hosts), e.Dir)
}

// FilesLeft names a directory on other hosts in which ranks have written files.
type FilesLeft struct {
	Hosts       []string
	Dir         string
	Unconfirmed bool // the hosts did not answer
}

func (e FilesLeft) Text() string {
	if e.Unconfirmed {
		return note("%s: any files that ranks wrote are in %s", text.List(e.Hosts), e.Dir)
	}
	return note("%s: ranks left files in %s", text.List(e.Hosts), e.Dir)
}

// ProfileIncomplete names a host whose ranks' calls could not be fetched.
type ProfileIncomplete struct{ Host, Cause string }

func (e ProfileIncomplete) Text() string {
	return note("the profile lacks the calls of %s: %s", e.Host, e.Cause)
}

// ProfileWritten holds the summary of --profile.
type ProfileWritten struct {
	File    string
	Summary timeline.Summary
}

func (e ProfileWritten) Text() string {
	if len(e.Summary.Ranks) == 0 {
		return note("profile: %s has no calls; only Go programs built with this version of package collective record them", e.File)
	}
	heading := note("profile of %d of %d ranks in %s, which ui.perfetto.dev opens", len(e.Summary.Ranks), e.Summary.Size, e.File)
	return heading + e.Summary.Tables()
}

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
	first := text.Join(paths[:min(len(paths), most)], ", ", text.Word)
	if len(paths) > most {
		return fmt.Sprintf("%s and %d more", first, len(paths)-most)
	}
	return first
}
