TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
WASM := wasm32-wasip2
GUESTS := $(addprefix -p ,$(filter-out sdk quantity expressions,$(notdir $(wildcard plugins/* tests/plugins/*))))
PYTHON := $(wildcard tests/*.py deploy/examples/*/*.py plugins/*/*.py plugins/sdk/python/*/*.py)
# mypy cannot take two modules of one name in a run.
CONFORMANCE_APP := tests/plugins/conformance/app.py
GO_MODULES := plugins/sdk/go plugins/starter/go tests/plugins/conformance/go

# Public traces and manifests for the tests that use them; see docs/testing.md.
DATA ?= ../shared/data

# Where Kubernetes' own programs are installed for the tests.
TOOLS ?= $(HOME)/.cache/berth-test-tools

TEST_ENV = PATH="$(TOOLS)/bin:$$PATH" BERTH_TEST_DATA="$(abspath $(DATA))"

# The commit of the last release, and where it is built.
RELEASE := 97b4535
RELEASE_DIR = $(abspath $(TARGET_DIR))/release-$(RELEASE)

# For the tests that take long, against the release build.
MEASURED = $(TEST_ENV) cargo test --release --locked --test end_to_end -- --nocapture
SEEDS ?= 10
FUZZ_SECONDS ?= 300

.PHONY: build demo tools check test lint crds reference dist try-installs all-reduce bench history differential drills upgrade-drill soak fuzz

# The build adds Rust's WebAssembly target itself if it is missing.
build:
	cargo build --release --locked

demo: build
	deploy/demo.sh $(TARGET_DIR)/release/berth $(TARGET_DIR)/bundled/$(WASM)/plugin/spread.wasm

tools:
	tests/install-tools.sh "$(TOOLS)"

check: lint
	$(TEST_ENV) tests/run.sh --quick

test: tools
	$(TEST_ENV) tests/run.sh

reference:
	BERTH_WRITE_REFERENCE=1 cargo test --workspace --locked --bin berth the_reference_is_current

crds: build
	$(TARGET_DIR)/release/berth crds > deploy/chart/crds/berth.yaml

lint: tools
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	cargo clippy --target $(WASM) $(GUESTS) --locked -- -D warnings
	shellcheck .ci/run deploy/*.sh deploy/examples/*/*.sh tests/*.sh tests/fuzz/*.sh
	PATH="$(TOOLS)/bin:$$PATH"; ruff check --no-cache $(PYTHON) $(CONFORMANCE_APP) && ruff format --no-cache --check $(PYTHON) $(CONFORMANCE_APP)
	PATH="$(TOOLS)/bin:$$PATH"; mypy --strict --ignore-missing-imports --cache-dir=/dev/null $(PYTHON)
	PATH="$(TOOLS)/bin:$$PATH"; MYPYPATH=plugins/sdk/python mypy --strict --cache-dir=/dev/null $(CONFORMANCE_APP)
	PATH="$(TOOLS)/bin:$$PATH"; unformatted=$$(gofmt -l $(GO_MODULES)) && echo "$$unformatted" && test -z "$$unformatted"
	PATH="$(TOOLS)/bin:$$PATH"; for module in $(GO_MODULES); do \
		go -C $$module vet -trimpath && GOOS=wasip1 GOARCH=wasm go -C $$module vet -trimpath || exit; done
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

history: tools
	$(MEASURED) --ignored each_users_wait

differential: tools
	BERTH_TEST_CASES=1024 $(MEASURED) --test-threads=1 differential_pod_security differential_devices differential_admission_policies

drills: tools
	BERTH_DRILL_SEEDS=$(SEEDS) $(MEASURED) drills:: cluster::replay::thousands

upgrade-drill: tools
	tests/build-release.sh $(RELEASE) "$(RELEASE_DIR)" -p berth
	BERTH_DRILL_FROM="$(RELEASE_DIR)/target/debug/berth" BERTH_DRILL_FROM_CHART="$(RELEASE_DIR)/deploy/chart" \
		$(TEST_ENV) tests/run.sh drills::upgrade

soak: tools
	$(MEASURED) --ignored drills::soak

fuzz:
	$(TEST_ENV) tests/fuzz/run.sh $(TARGET_DIR) $(FUZZ_SECONDS)
