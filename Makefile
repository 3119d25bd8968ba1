PREFIX ?= $(HOME)/.cargo
RELEASE := $(or $(CARGO_TARGET_DIR),target)/release

.PHONY: help build run check test soak compat lint schema docs install bench packages

help: ## List these targets
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile | expand -t 10

build: ## Build sandboxd and sandboxctl
	cargo build --release --locked

run: build ## Install missing runtimes, and start the daemon in the foreground
	$(RELEASE)/sandboxctl --local setup
	@printf '\n%s\n' 'Ctrl-C stops the daemon. To use it, in another terminal:'
	@printf '  $(abspath $(RELEASE))/sandboxctl %s\n' \
		"run python -c '6 * 7'" \
		'exec -- bash' \
		'mcp install claude-code    # or claude-desktop, cursor, vscode' \
		'mcp                        # the command for any other MCP client'
	@echo
	@exec $(RELEASE)/sandboxd

check: ## Run the lints, the unit tests and a core of the suite; needs no root
	SANDBOXD_TEST_TOOLS=$${SANDBOXD_TEST_TOOLS:-$(abspath $(RELEASE)/../tools)} tests/run linters lint unit core

test: ## Install the test tools and run everything, or only STAGES (see tests/run); needs root or sudo
	tests/run $(STAGES)

soak: ## Run 100,000 mixed calls and 200 kills on a release build
	tests/run tools soak

compat: ## Compare CPython's and Go's own tests inside and outside a sandbox
	tests/run tools compat

lint: ## Check formatting, lints and types
	tests/run tools lint

schema: ## Regenerate policies/policy.schema.json
	schema=$$(cargo run --quiet --bin sandboxctl -- policy schema) && \
		printf '%s\n' "$$schema" >policies/policy.schema.json

docs: ## Regenerate docs/reference/ from the code
	SANDBOXD_TEST_UPDATE=1 cargo test --quiet --locked --test suite docs::reference::

install: ## Install both programs in PREFIX/bin, by default ~/.cargo/bin
	cargo install --locked --path . --root '$(PREFIX)'

bench: ## Measure speed
	benches/run

packages: ## Build the .deb, the .rpm and the wheel in dist/
	packaging/build
