package code

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"os"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// SettleTime is how long a file must have been left alone for its stamp to stand for its content. A write within the
	// same tick of a file system's clock would not change the stamp.
	SettleTime = 2 * time.Second
	// maxCachedBytes is about how much memory a sourceCache may take.
	maxCachedBytes = 32 << 20
	// entryBytes and stringBytes are about what an entry and a string take apart from their text.
	entryBytes, stringBytes = 512, 32
)

// A source is what has been learned from a Python file.
type source struct {
	imports    []string // see importedNames
	statements []pathStatement
	hydra      string // see hydraArguments
	// file is as ExamineModules would describe it. It is empty if that is left to ExamineModules.
	file wire.CodeFile
}

func parseSource(text string) source {
	return source{imports: importedNames(text), statements: pathStatements(text), hydra: hydraArguments(text)}
}

// A sourceCache saves reading Python files again while their stamps stay the same. It is safe for concurrent use.
type sourceCache struct {
	mu     sync.Mutex
	byPath map[string]cachedSource
	bytes  int
}

type cachedSource struct {
	source
	firstSeen time.Time // when the file was first found to have its stamp
	isSettled bool      // the file had had its stamp for SettleTime when it was read
	bytes     int
}

// read returns what a file holds at present.
func (c *sourceCache) read(path string) source {
	c.mu.Lock()
	known := c.byPath[path]
	c.mu.Unlock()
	if known.isSettled && hasStamp(path, known.file.Stamp) {
		return known.source
	}
	stamp, err := StampOf(path)
	if err != nil {
		return source{}
	}
	now := time.Now()
	entry := cachedSource{firstSeen: now}
	if stamp == known.file.Stamp {
		entry.firstSeen = known.firstSeen
	}
	// A file server's clock may be behind this host's, so only a local file's own time tells its age.
	isOld := stamp.Device != "" && now.Sub(time.Unix(0, stamp.ChangeTime)) > SettleTime
	entry.isSettled = isOld || now.Sub(entry.firstSeen) > SettleTime
	entry.source = describeSource(path, stamp)
	if entry.file.Path != "" && hasStamp(path, stamp) {
		c.store(path, entry)
	}
	return entry.source
}

// describeSource reads a file once, for both its imports and its hash.
func describeSource(path string, stamp wire.Stamp) source {
	file, err := os.Open(path)
	if err != nil {
		return source{}
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxSource))
	found := parseSource(string(text))
	if err == nil && int64(len(text)) == stamp.Size && !leadsToSystem(path) {
		hash := sha256.Sum256(text)
		found.file = wire.CodeFile{Path: path, Stamp: stamp, Hash: hex.EncodeToString(hash[:])}
	}
	return found
}

// store adds or replaces an entry. It drops all the others if there is no room for it.
func (c *sourceCache) store(path string, entry cachedSource) {
	entry.bytes = entryBytes + len(path) + len(entry.hydra)
	if len(entry.statements) > 0 { // their three strings are parts of the file's text
		entry.bytes += int(entry.file.Stamp.Size) + 3*stringBytes*len(entry.statements)
	}
	for _, name := range entry.imports {
		entry.bytes += stringBytes + len(name)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bytes += entry.bytes - c.byPath[path].bytes
	if c.byPath == nil || c.bytes > maxCachedBytes {
		c.byPath, c.bytes = map[string]cachedSource{}, entry.bytes
	}
	c.byPath[path] = entry
}
