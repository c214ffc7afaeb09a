PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-library test-notebooks lint unit lab refresh photographs bench setup

run: setup
	@$(BIN)/dissectlib run $(ARGS)

# The two halves run side by side. Threads that wait must sleep, or they take the other half's core.
# glibc is told to keep freed memory, as `dissectlib run` tells it.
test: lint
	OMP_WAIT_POLICY=PASSIVE MALLOC_MMAP_THRESHOLD_=268435456 MALLOC_TRIM_THRESHOLD_=268435456 \
		$(MAKE) -j 2 test-library test-notebooks

test-library: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -q tests --ignore tests/test_notebook_tables.py

test-notebooks: setup
	$(BIN)/pytest -q --nbval --nbval-current-env notebooks tests/test_notebook_tables.py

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

photographs: setup
	$(BIN)/python scripts/photographs.py $(ARGS)

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)

setup: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@
