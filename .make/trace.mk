.PHONY: bench-trace

bench: bench-trace

bench-trace:
	CI=true go test ./launcher/internal/jobtest -run '^$$' -bench '^BenchmarkTracing$$' -benchtime 3x
