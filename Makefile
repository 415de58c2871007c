PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# uv gets an environment of its own, because $(PYTHON) may be a version that colorfast cannot use.
UV_VENV := $(VENV)-uv
UV := $(UV_VENV)/bin/uv

.PHONY: run test lint speed install

run: install
	$(BIN)/python cli.py run --scenario gqa-nonstationary --strategy agem

test: install
	$(BIN)/python -m pytest

# mypy and import-linter find the package through a link named after it.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	ln -sfn . colorfast
	$(BIN)/mypy --num-workers 2 colorfast/*.py $(addprefix colorfast/,benchmarks models reports strategies)
	$(BIN)/lint-imports

speed: install
	$(BIN)/python -m colorfast.benchmarks.studies.speed $(if $(DATA),--data "$(DATA)")

install: $(INSTALLED)

# uv reads .python-version, and downloads that Python if the machine lacks it.
$(INSTALLED): setup.cfg .python-version | $(UV)
	$(UV) venv --quiet --clear --seed $(VENV)
	$(UV) pip install --quiet --compile-bytecode --python $(VENV) --editable ".[dev]"
	touch $@

$(UV):
	$(PYTHON) -m venv $(UV_VENV)
	$(UV_VENV)/bin/python -m pip install --quiet uv
