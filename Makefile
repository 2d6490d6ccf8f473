PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint test-install

demo: .venv/installed
	$(BIN)/edge-ml demo

test: .venv/installed
	$(BIN)/pytest -n auto --maxprocesses 4 -m "not install"

test-install: .venv/installed
	$(BIN)/pytest -n 2 -m install

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[all,dev]"
	touch $@
