PYTHON ?= python3
BIN := .venv/bin

# The tests run in several processes, whose threads would only crowd each other.
test test-slow test-real: export OMP_NUM_THREADS := 1
test test-slow test-real: export OPENBLAS_NUM_THREADS := 1

.PHONY: demo test test-slow test-real test-install lint

demo: .venv/installed
	$(BIN)/edge-ml demo

test: .venv/installed
	$(BIN)/pytest -n auto --maxprocesses 4 -m "not install and not slow and not real"

test-slow: .venv/installed
	$(BIN)/pytest -n auto --maxprocesses 4 -m "slow and not real"

# Each of these files has the rules for one environment under .venv, and adds its target to REAL.
REAL :=
include $(wildcard tests/real/*.mk)

test-real: .venv/installed $(REAL)
	$(BIN)/pytest -n 2 --dist loadfile -m real

test-install: .venv/installed
	$(BIN)/pytest -n 2 -m install

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Some tests import networks that PyTorch has exported.
.venv/with-torch: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt torch onnxscript
	touch $@

.venv/old-tflite/installed: .venv/installed
	python3.11 -m venv $(@D)
	$(@D)/bin/pip install --quiet tflite-runtime==2.14.0 numpy==1.26.4
	touch $@

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[all,dev]"
	touch $@
