.PHONY: generate generate-flags

generate:: generate-flags

# Writes the tables of flags in docs/reference/command.md.
generate-flags:
	go test ./cmd/gorun -run TestFlagTablesAreCurrent -count 1 -flags.write
