PYTHON ?= python3
BIN := .venv/bin
WORKERS ?= 2
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile
QUICK_TESTS := tests/runtime tests/report tests/data tests/test_layout.py tests/test_notebooks.py

.PHONY: setup demo test lowest newest docs builtin bench bench-peers gpu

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
	$(BIN)/mkdocs build --strict
	$(PYTEST)

# The quicker tests again, with each dependency at the lowest version that we allow.
lowest: setup .venv/lowest/.installed
	PYTHONPATH=$(CURDIR)/.venv/lowest $(PYTEST) $(QUICK_TESTS)

.venv/lowest/.installed: pyproject.toml .ci/lowest.py | setup
	rm -rf $(@D)
	$(BIN)/python .ci/lowest.py > .venv/lowest.txt
	$(BIN)/python -m pip install --quiet --no-compile --no-warn-conflicts --target $(@D) --requirement .venv/lowest.txt
	touch $@

# The same tests and the graph layers, as `pip install '.[layers]'` resolves today. PyTorch takes several GB.
newest:
	$(PYTHON) -m venv --clear .venv/newest
	.venv/newest/bin/python -m pip install --quiet --editable '.[dev]'
	.venv/newest/bin/python -c "import torch_geometric.nn"
	OMP_NUM_THREADS=1 .venv/newest/bin/pytest --numprocesses $(WORKERS) --dist loadfile $(QUICK_TESTS) tests/emulator/networks

docs: setup
	$(BIN)/mkdocs build --strict

builtin: setup
	$(BIN)/python -m climsignal.emulator.builtin ../shared/data

bench: setup
	$(BIN)/python -m benchmarks

# MESMER needs Python 3.12, so it has an environment of its own. PYENV_VERSION matters only under pyenv.
MESMER_PYTHON ?= PYENV_VERSION=3.12 python3.12

bench-peers: setup .venv/mesmer/.installed
	$(BIN)/python -m benchmarks.peers

.venv/mesmer/.installed: | setup
	$(MESMER_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet mesmer-emulator==1.0.0
	touch $@

gpu: setup
	$(BIN)/pytest -m gpu
	$(BIN)/python -m benchmarks.gpu
