.PHONY: build test clean

build:
	go build -o bin/ ./cmd/...
	go build -o bin/examples/ ./examples/...

test:
	go test ./...

include $(wildcard .make/*.mk)

clean:
	rm -rf bin dist gpu-kit
