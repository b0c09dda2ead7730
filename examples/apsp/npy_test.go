package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestReadsWhatNumPyWrites(t *testing.T) {
	dir := t.TempDir()
	python(t, dir, "-c", `
import numpy as np
for kind in "i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split():
    x = np.array([[0, 1, 100], [-3, 7, 2**-20]] if kind[0] == "f" else [[0, 1, 100], [-3, 7, 9]]).astype(kind)
    for name, order in ("little", "<"), ("big", ">"):
        for layout in "CF":
            np.save(f"{kind}-{name}-{layout}.npy", x.astype(order + kind, order=layout))
            x.astype("<f8").tofile(f"{kind}-{name}-{layout}.npy.want")
`)
	paths, _ := filepath.Glob(filepath.Join(dir, "*.npy"))
	if len(paths) != 44 {
		t.Fatalf("NumPy wrote %d files", len(paths))
	}
	for _, path := range paths {
		want := make([]float64, 6)
		raw, err := os.ReadFile(path + ".want")
		if _, decodeErr := binary.Decode(raw, binary.LittleEndian, want); err != nil || decodeErr != nil {
			t.Fatal(err, decodeErr)
		}
		if got, err := readMatrix(path); err != nil || got.rows != 2 || got.columns != 3 || !slices.Equal(got.cells, want) {
			t.Errorf("%s: got %v, %v; want %v", filepath.Base(path), got, err, want)
		}
	}
}

func npyFile(descr, shape, data string) string {
	header := "{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + ", }\n"
	return "\x93NUMPY\x01\x00" + string([]byte{byte(len(header)), 0}) + header + data
}

var badFiles = map[string]string{
	"":                                               "not a NumPy array file",
	"1,2,3\n4,5,6\n7,8,9\n":                          "not a NumPy array file",
	"\x93NUMPY\x02\x00\xff\xff\xff\xff{":             "header is longer",
	"\x93NUMPY\x01\x00\x04\x00{}  ":                  "header is damaged",
	"\x93NUMPY\x01\x00\x70\x00{'descr': ":            "header is damaged",
	npyFile("'<f8'", "(a, 2)", ""):                   "header is damaged",
	npyFile("'|O'", "(1, 1)", "pickle"):              "must be integers or floats",
	npyFile("'<c8'", "(1, 1)", "12345678"):           "must be integers or floats",
	npyFile("'|u1'", "(2,)", "12"):                   "two dimensions",
	npyFile("'|u1'", "(0, 2)", ""):                   "at least 1",
	npyFile("'|u1'", "(-1, -1)", "1"):                "at least 1",
	npyFile("'|u1'", "(16385, 1)", ""):               "the limit is 16384",
	npyFile("'<f8'", "(4, 4611686018427387904)", ""): "too many values",
	npyFile("'<f8'", "(16384, 16384)", ""):           "cut short",
	npyFile("'<f4'", "(1, 2)", "123456"):             "cut short",
	npyFile("'<f2'", "(1, 2)", "12\x00\x7e"):         "[0, 1] is NaN",
}

func TestBadFilesLeaveTheOutputAlone(t *testing.T) {
	dir := t.TempDir()
	for content, want := range badFiles {
		for name, content := range map[string]string{"X.npy": content, "D.npy": "precious"} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		out, err := apsp(t, dir, nil, "--no-gpu -n 2", "--input X.npy --output D.npy")
		if err == nil || !strings.Contains(out, "apsp: X.npy: ") || !strings.Contains(out, want) {
			t.Errorf("%q: want a failure with %q, got %v\n%s", content, want, err, out)
		}
		kept, _ := os.ReadFile(filepath.Join(dir, "D.npy"))
		if files, _ := os.ReadDir(dir); string(kept) != "precious" || len(files) != 2 {
			t.Errorf("%q: the output is now %q, among %v", content, kept, files)
		}
	}
}

func TestOutputKeepsLinksAndPermissions(t *testing.T) {
	dir := t.TempDir()
	target, link := filepath.Join(dir, "target"), filepath.Join(dir, "link")
	if err := os.WriteFile(target, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink("target", link); err != nil {
		t.Fatal(err)
	}
	if err := writeMatrix(link, matrix{1, 2, []float64{3, 4}}); err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat(target); err != nil || info.Mode() != 0o600 || !slices.Equal(load(t, target), []float64{3, 4}) {
		t.Errorf("the link's target was not replaced in kind: %v, %v", info, err)
	}
	for path, want := range map[string]string{dir: "not a regular file", filepath.Join(dir, "no", "D.npy"): "D.npy: no such file"} {
		if err := checkOutput(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(npyFile("'>i2'", "(2, 1)", "1234")))
	for content := range badFiles {
		f.Add([]byte(content))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		if m, err := decode(bufio.NewReader(bytes.NewReader(content))); err == nil && len(m.cells) != m.rows*m.columns {
			t.Errorf("%d × %d with %d cells", m.rows, m.columns, len(m.cells))
		}
	})
}
