package wire

import (
	"bytes"
	"compress/lzw"
	"encoding/gob"

	"github.com/gorun-hpc/gorun/launcher/internal/wireup"
)

// PackLayout compresses what every host is told of the whole job. Placements and host names are
// regular, so each host's copy grows far more slowly than the job.
func PackLayout(layout wireup.Layout) ([]byte, error) {
	var packed bytes.Buffer
	w := lzw.NewWriter(&packed, lzw.LSB, 8) // unlike flate, it costs a small job nothing to set up
	if err := gob.NewEncoder(w).Encode(layout); err != nil {
		return nil, err
	}
	err := w.Close()
	return packed.Bytes(), err
}

// Unpack returns the layout as this Start's host sees it.
func (s *Start) Unpack() (wireup.Layout, error) {
	var layout wireup.Layout
	err := gob.NewDecoder(lzw.NewReader(bytes.NewReader(s.Layout), lzw.LSB, 8)).Decode(&layout)
	layout.Self, layout.Crowded, layout.Torch = s.Self, s.Crowded, s.Torch
	return layout, err
}
