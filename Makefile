PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test bench gpu

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/climsignal demo --out climsignal-demo --overwrite

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

bench: setup
	$(BIN)/python -m benchmarks

gpu: setup
	$(BIN)/pytest -m gpu
	$(BIN)/python -m benchmarks.gpu
