PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint bench

demo: $(VENV)/product.stamp
	$(BIN)/tinyship demo

test: $(VENV)/test.stamp
	$(BIN)/pytest --numprocesses auto --dist loadfile

lint: $(VENV)/test.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/bench.stamp $(VENV)/goosebit.stamp
	GOOSEBIT_PYTHON=$(abspath $(VENV))/goosebit/bin/python $(BIN)/python -m benchmarks

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("tinyship needs Python 3.11 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/product.stamp: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing tinyship into $(VENV)"
	$(INSTALL) --editable .
	@touch $@

# The peer's dependencies conflict with ours, so it has an environment of its own.
$(VENV)/goosebit.stamp: | $(BIN)/python
	$(PYTHON) -m venv $(VENV)/goosebit
	$(VENV)/goosebit/bin/pip install --quiet goosebit==0.2.12 httptools uvloop
	@touch $@

$(VENV)/%.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[$*]'
	@touch $@
