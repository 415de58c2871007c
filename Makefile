PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: run test lint speed install

run: install
	$(BIN)/python cli.py run --scenario gqa-nonstationary --strategy agem

test: install
	$(BIN)/python -m pytest

# mypy finds the package through a link named after it.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	ln -sfn . colorfast
	$(BIN)/mypy colorfast/*.py $(addprefix colorfast/,benchmarks models reports strategies)

speed: install
	$(BIN)/python tests/speed.py $(if $(DATA),--data "$(DATA)")

install: $(INSTALLED)

$(INSTALLED): setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
