TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
WASM := wasm32-wasip2
GUESTS := $(addprefix -p ,$(filter-out sdk quantity,$(notdir $(wildcard plugins/* tests/plugins/*))))
PYTHON := $(wildcard tests/*.py deploy/examples/*/*.py plugins/*/*.py plugins/sdk/python/*.py)

# Public traces and manifests for the tests that use them; see docs/testing.md.
DATA ?= ../shared/data

# Where Kubernetes' own programs are installed for the tests.
TOOLS ?= $(HOME)/.cache/berth-test-tools

# For the tests that take long, against the release build.
MEASURED = PATH="$(TOOLS)/bin:$$PATH" BERTH_TEST_DATA="$(abspath $(DATA))" cargo test --release --locked --test end_to_end -- --nocapture
SEEDS ?= 10
FUZZ_SECONDS ?= 300

.PHONY: build demo tools test lint crds dist try-installs all-reduce bench isolation drills soak fuzz

# The build adds Rust's WebAssembly target itself if it is missing.
build:
	cargo build --release --locked

demo: build
	deploy/demo.sh $(TARGET_DIR)/release/berth $(TARGET_DIR)/bundled/$(WASM)/plugin/spread.wasm

tools:
	tests/install-tools.sh "$(TOOLS)"

test: tools
	PATH="$(TOOLS)/bin:$$PATH" BERTH_TEST_DATA="$(abspath $(DATA))" cargo test --workspace --locked --no-fail-fast

crds: build
	$(TARGET_DIR)/release/berth crds > deploy/chart/crds/berth.yaml

lint: tools
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	cargo clippy --target $(WASM) $(GUESTS) --locked -- -D warnings
	shellcheck .ci/run deploy/*.sh tests/*.sh tests/fuzz/*.sh
	PATH="$(TOOLS)/bin:$$PATH"; ruff check --no-cache $(PYTHON) && ruff format --no-cache --check $(PYTHON)
	PATH="$(TOOLS)/bin:$$PATH"; mypy --strict --ignore-missing-imports --cache-dir=/dev/null $(PYTHON)
	PATH="$(TOOLS)/bin:$$PATH"; cd host/dashboard && biome check --error-on-warnings && tsc

dist: build tools
	PATH="$(TOOLS)/bin:$$PATH" deploy/dist.sh $(TARGET_DIR)/release/berth $(TARGET_DIR)/dist

try-installs: dist
	tests/try-installs.sh $(TARGET_DIR)

all-reduce: build
	tests/all-reduce.sh $(TARGET_DIR)/release/berth "$(TOOLS)-pytorch"

# The figures of docs/performance.md.
bench: tools
	$(MEASURED) --ignored bench::

isolation: tools
	$(MEASURED) --ignored isolation

drills: tools
	BERTH_DRILL_SEEDS=$(SEEDS) $(MEASURED) drills::

soak: tools
	$(MEASURED) --ignored drills::soak

fuzz:
	tests/fuzz/run.sh $(TARGET_DIR) $(FUZZ_SECONDS)
