# Installation, and release archives. An archive unpacks over a prefix, such as ~/.local.

.PHONY: install uninstall dist

PREFIX ?= /usr/local
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
DIST_ARCHES ?= amd64 arm64
DIST_GOFLAGS ?= -trimpath
COMMANDS := $(notdir $(wildcard cmd/*))
STAMP = -X main.version=$(VERSION)
# The version is stamped here. Go's own stamp fails in a clone that another user owns.
RELEASE_BUILD = go build -buildvcs=false
# make and the shell both leave the ~ of PREFIX=~/.local alone.
INSTALL_ROOT = $(DESTDIR)$(if $(filter ~/%,$(firstword $(PREFIX))),$(subst ~/,$(HOME)/,$(PREFIX)),$(PREFIX))

# What "gorun --generate" writes, and where under share/.
GENERATED := man:man/man1/gorun.1 bash:bash-completion/completions/gorun \
	zsh:zsh/site-functions/_gorun fish:fish/vendor_completions.d/gorun.fish

# $(call write-share,ROOT) writes those files under ROOT/share.
define write-share
for item in $(GENERATED); do \
	file="$(1)/share/$${item#*:}"; \
	mkdir -p "$${file%/*}" && bin/gorun --generate "$${item%%:*}" >"$$file" || exit; \
done
endef

install:
	$(RELEASE_BUILD) -ldflags "$(STAMP)" -o bin/ $(addprefix ./cmd/,$(COMMANDS))
	install -D -t "$(INSTALL_ROOT)/bin" $(addprefix bin/,$(COMMANDS))
	umask 022; $(call write-share,$(INSTALL_ROOT))

uninstall:
	for name in $(COMMANDS); do rm -f "$(INSTALL_ROOT)/bin/$$name"; done
	for item in $(GENERATED); do rm -f "$(INSTALL_ROOT)/share/$${item#*:}"; done

# NVML needs cgo, so another architecture needs a cross compiler to find NVIDIA GPUs.
dist:
	$(RELEASE_BUILD) -ldflags "$(STAMP)" -o bin/ ./cmd/gorun
	rm -rf dist
	set -e; for arch in $(DIST_ARCHES); do \
		name=gorun-$(VERSION)-linux-$$arch; root=dist/$$name; \
		case $$arch in amd64) cc=x86_64-linux-gnu-gcc ;; arm64) cc=aarch64-linux-gnu-gcc ;; esac; \
		if [ $$arch = "$$(go env GOHOSTARCH)" ]; then cc=$$(go env CC); fi; \
		cgo=1; command -v "$${cc%% *}" >/dev/null || { \
			cgo=0; echo "no $$cc: $$name is built without NVML, and cannot assign NVIDIA GPUs" >&2; }; \
		GOOS=linux GOARCH=$$arch CGO_ENABLED=$$cgo CC=$$cc $(RELEASE_BUILD) $(DIST_GOFLAGS) -ldflags "-s -w $(STAMP)" -o $$root/bin/ $(addprefix ./cmd/,$(COMMANDS)); \
		$(call write-share,$$root); \
		mkdir -p $$root/share/doc/gorun; cp -R $(wildcard README.md) docs $$root/share/doc/gorun; \
		tar -C $$root --sort=name --owner=0 --group=0 --numeric-owner --mode=go+rX,go-w -czf dist/$$name.tar.gz bin share; \
		rm -r $$root; \
	done
	cd dist && sha256sum *.tar.gz >SHA256SUMS
