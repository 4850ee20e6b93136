# Each target sets up what it needs: a virtual environment in .venv, a C compiler and an OpenCL driver.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
COMPILER := $(BIN)/argred devices 2>/dev/null | grep -q '^c .*)  works' || tools/install-system-package gcc \
	|| $(BIN)/python -m pip install -q --disable-pip-version-check -c constraints.txt -e ".[cc]"
OPENCL := $(BIN)/argred devices >/dev/null 2>&1 || { tools/install-system-package pocl && $(BIN)/argred devices; }
MEASURE := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python

.PHONY: demo test lint docs bench

demo: $(VENV)/.demo
	@$(COMPILER)
	@$(OPENCL)
	$(BIN)/python examples/palette.py build/palette.png

# A quick subset. With ALL=1, every case.
test: $(VENV)/.test
	@$(COMPILER)
	@$(OPENCL)
	@tools/install-system-package gcc || echo "Without gcc, the tests that use loopy's own C executor fail."
	@tools/install-system-package clang || echo "Without clang, the tests that build with it are skipped."
	@tools/install-system-package oclgrind || echo "Without Oclgrind, the race and bounds checks are skipped."
	$(BIN)/python -m pytest -n auto $(if $(ALL),,--quick)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.test
	$(BIN)/python -m sphinx -W -q docs docs/_build/html

bench: $(VENV)/.bench
	@$(COMPILER)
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
