PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

INSTALLED := $(VENV)/.installed
GENERATE := $(BIN)/kopfstand generate -m kopfstand_ingress --crds crds --chart deploy/chart --manifests deploy/install.yaml

.PHONY: demo test lint manifests crd-copy soak bench test-kind

demo: $(INSTALLED)
	$(BIN)/kopfstand cluster -- examples/demo.sh

# Most tests wait on a server, so three workers suit two cores. Each has its own control plane.
test: lint
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(GENERATE) --check

manifests: $(INSTALLED)
	$(GENERATE)

crd-copy: $(INSTALLED)
	$(BIN)/kopfstand crd-copy --chart "$(or $(helm),$(error name the chart: make crd-copy helm=DIR))"

soak: $(INSTALLED)
	$(BIN)/python -m tests.soak.run $(ARGS)

bench: $(INSTALLED)
	$(BIN)/python -m tests.benchmarks.run $(ARGS)

test-kind: $(INSTALLED)
	tests/kind/run.sh

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
