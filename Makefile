PYTHON ?= python3
VENV ?= .venv
DEMO := .venv-demo
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

INSTALLED := $(VENV)/.installed
GENERATE := $(BIN)/kopfstand generate -m kopfstand_ingress --crds crds --chart deploy/chart --manifests deploy/install.yaml --docs docs/crds

.PHONY: demo test lint manifests docs crd-copy soak soak-simulated soak-real bench corpus verify test-node test-kind

# Each module is compiled when it is first imported, and that is kept for the demo's later commands.
demo: $(DEMO)/.installed
	PYTHONDONTWRITEBYTECODE= PATH="$(abspath $(DEMO))/bin:$$PATH" $(DEMO)/bin/kopfstand cluster -- examples/demo.sh

# Most tests wait on a server, so four workers suit two cores. Each has its own control plane.
# Tests start many processes, and keeping the bytecode spares each of them about a second.
# The servers, helm and kubectl outnumber the cores, so each is cheaper on one thread, collecting garbage seldom.
test: lint
	PYTHONDONTWRITEBYTECODE= GOMAXPROCS=1 GOGC=400 $(BIN)/pytest -n 4 --dist worksteal --timeout 300 $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(GENERATE) --check

# pyproject.toml has the version, and the chart follows it.
manifests: $(INSTALLED)
	sed -i -E "s/^(version|appVersion): .*/\1: $$(sed -n 's/^version = //p' pyproject.toml)/" deploy/chart/Chart.yaml
	$(GENERATE)

docs: $(INSTALLED)
	$(BIN)/python -m tools.api_page

crd-copy: $(INSTALLED)
	$(BIN)/kopfstand crd-copy --chart "$(or $(helm),$(error name the chart: make crd-copy helm=DIR))"

soak: soak-simulated soak-real

soak-simulated: $(INSTALLED)
	$(BIN)/python -m tests.simulation.run

soak-real: $(INSTALLED)
	$(BIN)/python -m tests.soak.run $(ARGS)

bench: $(INSTALLED)
	$(BIN)/python -m tests.benchmarks.run $(ARGS)

corpus: $(INSTALLED)
	$(BIN)/python -m tests.corpus.run $(ARGS)

# Every run of every example, of which the tests make only some, and the other tests that take minutes.
verify: $(INSTALLED)
	$(BIN)/kopfstand verify --strict --budget 1800 examples/greeter.py examples/greeting.yaml
	$(BIN)/kopfstand verify --strict --budget 1800 examples/fleet.py examples/fleet.yaml
	PYTHONDONTWRITEBYTECODE= GOMAXPROCS=1 GOGC=400 $(BIN)/pytest -m thorough -n 3 --dist worksteal $(ARGS)

test-node: $(INSTALLED)
	$(BIN)/pytest tests/node $(ARGS)

test-kind: $(INSTALLED)
	tests/kind/run.sh

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# The demo needs no development tool, and the API server is fetched while pip installs the rest.
$(DEMO)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(DEMO)
	$(DEMO)/bin/pip install --quiet --no-compile --constraint constraints.txt filelock platformdirs py-rattler
	$(DEMO)/bin/python operator/kopfstand/controlplane/binaries.py & \
	$(DEMO)/bin/pip install --quiet --no-compile --constraint constraints.txt --editable .; \
	status=$$?; wait; exit $$status
	touch $@
