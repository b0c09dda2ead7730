.PHONY: generate generate-reduce

generate:: generate-reduce

generate-reduce:
	go run -C internal/reduce/gen .
