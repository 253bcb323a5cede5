TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
WASM := wasm32-wasip2
GUESTS := $(addprefix -p ,$(filter-out sdk quantity,$(notdir $(wildcard plugins/* tests/plugins/*))))
PYTHON := $(wildcard tests/*.py deploy/examples/*/*.py plugins/*/*.py plugins/sdk/python/*.py)

# Public traces and manifests for the tests that use them; see docs/testing.md.
DATA ?= ../shared/data

# Where Kubernetes' own programs are installed for the tests.
TOOLS ?= $(HOME)/.cache/berth-test-tools

.PHONY: build demo test lint bench isolation all-reduce crds

# The build adds Rust's WebAssembly target itself if it is missing.
build:
	cargo build --release --locked

demo: build
	deploy/demo.sh $(TARGET_DIR)/release/berth $(TARGET_DIR)/bundled/$(WASM)/plugin/spread.wasm

test:
	tests/install-tools.sh "$(TOOLS)"
	PATH="$(TOOLS)/bin:$$PATH" BERTH_TEST_DATA="$(abspath $(DATA))" cargo test --workspace --locked --no-fail-fast

crds: build
	$(TARGET_DIR)/release/berth crds > deploy/chart/crds/berth.yaml

lint:
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	cargo clippy --target $(WASM) $(GUESTS) --locked -- -D warnings
	shellcheck .ci/run deploy/*.sh tests/*.sh
	tests/install-tools.sh "$(TOOLS)"
	PATH="$(TOOLS)/bin:$$PATH"; ruff check --no-cache $(PYTHON) && ruff format --no-cache --check $(PYTHON)
	PATH="$(TOOLS)/bin:$$PATH"; mypy --strict --ignore-missing-imports --cache-dir=/dev/null $(PYTHON)

all-reduce: build
	tests/all-reduce.sh $(TARGET_DIR)/release/berth "$(TOOLS)-pytorch"

# The figures of docs/performance.md.
bench:
	tests/install-tools.sh "$(TOOLS)"
	PATH="$(TOOLS)/bin:$$PATH" BERTH_TEST_DATA="$(abspath $(DATA))" cargo test --release --locked --test end_to_end -- --ignored --nocapture bench::

isolation:
	tests/install-tools.sh "$(TOOLS)"
	PATH="$(TOOLS)/bin:$$PATH" cargo test --release --locked --test end_to_end -- --ignored --nocapture isolation
