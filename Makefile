# make demo       set up, and adapt to a fouled tank with 100 queries; ARGS="seed=1" passes settings on
# make test       set up with the dev extra, and run the tests; ARGS="tests/data" picks some
# make test-all   the same, and those marked slow: run it before a release
# make gpu        the GPU tests, then the speed benchmark; D3RLPY_PYTHON names a Python with d3rlpy
# make lint       ruff, mypy and the import layers
# make docs       build the manual into site/; a broken link fails it

PYTHON ?= python3
VENV ?= .venv
WORKERS ?= 2

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-all gpu lint docs

demo: $(VENV)/.runtime
	$(BIN)/python examples/demo.py $(ARGS)

# A file's tests stay on one worker, because they share trained runs. They start many processes,
# which would each compile the package where bytecode is not written.
test test-all: $(VENV)/.dev
	$(BIN)/python -m compileall -q pgo2_lightning
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses $(WORKERS) --dist loadfile \
		--no-loadscope-reorder $(MARKS) $(ARGS)

test: MARKS := -m "not slow"

gpu: $(VENV)/.dev
	$(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available() and "No CUDA device.")'
	$(BIN)/python -m pytest -m gpu
	PGO2_GPU=1 $(BIN)/python benchmarks/speed.py --again

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --strict

# torch goes in first, so that no other package chooses its build.
$(VENV)/.torch: constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) torch
	touch $@

$(VENV)/.runtime: $(VENV)/.torch pyproject.toml
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.torch pyproject.toml
	$(INSTALL) --editable '.[dev]'
	touch $@
