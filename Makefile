PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint unit lab refresh bench setup

run: setup
	@$(BIN)/dissectlib run $(ARGS)

test: lint
	$(BIN)/pytest --nbval --nbval-current-env tests notebooks

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

unit: setup
	$(BIN)/pytest -m "not slow"

lab: setup
	$(BIN)/jupyter lab notebooks

refresh: setup
	$(BIN)/python scripts/refresh.py $(ARGS)

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)

setup: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@
