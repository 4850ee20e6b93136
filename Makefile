# Each target sets up what it needs: a virtual environment in .venv, and an OpenCL driver.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OPENCL := $(BIN)/argred devices >/dev/null 2>&1 || { tools/install-system-package pocl && $(BIN)/argred devices; }
MEASURE := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python

.PHONY: demo test lint docs bench

demo: $(VENV)/.demo
	@$(OPENCL)
	$(BIN)/python examples/palette.py build/palette.png

# A quick subset. With ALL=1, every case.
test: $(VENV)/.test
	@$(OPENCL)
	@tools/install-system-package oclgrind || echo "Without Oclgrind, the race and bounds checks are skipped."
	$(BIN)/python -m pytest -n auto $(if $(ALL),,--quick)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.test
	$(BIN)/python -m sphinx -W -q docs docs/_build/html

bench: $(VENV)/.bench
	@$(OPENCL)
	$(MEASURE) benchmarks/kernels.py --out build/bench $(BENCH)
	$(MEASURE) benchmarks/arrays.py --out build/bench $(BENCH)
	$(MEASURE) benchmarks/nearest.py --out build/bench $(BENCH)
	$(MEASURE) benchmarks/family.py --out build/bench $(BENCH)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV) || { rm -rf $(VENV); tools/install-system-package venv && $(PYTHON) -m venv $(VENV); }

# A stamp for each extra in pyproject.toml.
$(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q --disable-pip-version-check -c constraints.txt -e ".[$*]"
	@touch $@
