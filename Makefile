PYTHON ?= python3
BIN := .venv/bin

# Peers are timed on the BLAS kernels that they would pick for themselves.
BENCH := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks

.PHONY: demo test bench gpu generate

demo: .venv/demo
	$(BIN)/python examples/diabetes.py

test: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n 2

generate: .venv/dev
	$(BIN)/python tools/generate.py

bench: .venv/bench .venv-adelie/ready
	$(BENCH) $(ONLY)

gpu: .venv/dev .venv/bench
	$(BIN)/pytest -q -m gpu
	$(BENCH) gpu

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo .venv/dev .venv/bench: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q torch==2.13.0 -e ".[$(@F)]"
	touch $@

# adelie needs NumPy 1, so it gets an environment of its own.
.venv-adelie/ready:
	$(PYTHON) -m venv .venv-adelie
	.venv-adelie/bin/python -m pip install -q "numpy<2" adelie
	touch $@
