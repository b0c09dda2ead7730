package topology

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Load reads a machine from hwloc XML (versions 1 to 3), NCCL topology XML, this package's JSON,
// or a directory that holds a copy of /sys and /proc. The directory "/" is this machine,
// without what only NVML knows, which package nvml adds.
func Load(path string) (*Machine, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	var m *Machine
	if info.IsDir() {
		m, err = readSysfs(path)
	} else {
		m, err = read(file)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

var errFormat = errors.New("not hwloc XML, NCCL topology XML or gorun's JSON " +
	"(unpack an archive of /sys and /proc, and name its directory)")

func read(file io.Reader) (*Machine, error) {
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("larger than the limit of %d MiB", maxFileSize>>20)
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	switch text := bytes.TrimSpace(data); {
	case len(text) == 0:
		return nil, errors.New("the file is empty")
	case text[0] == '{':
		return readJSON(data)
	case text[0] != '<':
		return nil, errFormat
	}
	root, err := parseXML(data)
	switch {
	case err != nil:
		return nil, err
	case root.name == "topology":
		return readHwloc(root)
	case root.name == "system":
		return readNCCL(root)
	}
	return nil, errFormat
}

func readJSON(data []byte) (*Machine, error) {
	m := new(Machine)
	err := json.Unmarshal(data, m)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("JSON syntax error on line %d: %w", 1+bytes.Count(data[:syntax.Offset], []byte("\n")), err)
	}
	if err != nil {
		return nil, err
	}
	return m, nil
}
