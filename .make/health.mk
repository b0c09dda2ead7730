.PHONY: bench-health

bench: bench-health

# Fails if watching eight cards and eight ports takes 0.1% of a core. It takes a minute.
bench-health:
	go test ./launcher/internal/agent/monitor -run '^$$' -bench Watching -benchtime 1x
