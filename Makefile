# go-nvml's header marks calls that it still binds as deprecated.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

.PHONY: build test clean

build:
	go build -o bin/ ./cmd/...
	go build -o bin/examples/ ./examples/...

test:
	go test ./...

include $(wildcard .make/*.mk)

clean:
	rm -rf bin dist gpu-kit
