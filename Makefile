PYTHON ?= python$(shell cat .python-version)
MARKERS ?= not slow and not package
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
# An environment that another Python version created cannot be upgraded in place.
CLEAR := $(if $(wildcard .venv/lib/python$(shell cat .python-version)),,--clear)
export DO_NOT_TRACK := 1
# The test install compiles only what is imported, and that must be kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo up lint test pytest test-slow bench

demo: .venv/installed
	$(BIN)/ltv demo

up: .venv/installed
	exec $(BIN)/ltv up

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/sqlfluff lint dbt_project/models dbt_project/tests

test: lint pytest

# One of the three workers mostly waits for Airflow.
pytest: .venv/installed-dev
	$(BIN)/pytest --numprocesses 3 --dist loadgroup -m "$(MARKERS)"

test-slow: .venv/installed-dev
	$(BIN)/pytest -m "slow or package"

bench: .venv/installed .venv-peers/installed
	$(BIN)/python -m benchmarks.speed $(STAGES)

.venv-peers/installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	touch $@

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(CLEAR) .venv
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(CLEAR) .venv
	$(INSTALL) '.[dev]' --no-compile
	touch .venv/installed $@
