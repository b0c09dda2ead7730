package main

import (
	"testing"

	"github.com/gorun-hpc/gorun/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }
