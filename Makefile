PYTHON ?= python3
WORKERS ?= 2
BIN := .venv/bin

.PHONY: demo test lint wheel docs dev

demo: .venv/.installed
	$(BIN)/marpipe run demo

# The workers share the cores, so their idle threads must sleep and not spin.
test: dev
	OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal

lint: dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

wheel: dev
	.ci/wheel

docs: .venv/.installed
	$(BIN)/python -m marpipe stages --markdown > docs/stages.md

dev: .venv/.installed-dev

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("marpipe needs Python 3.14. Name one, as in: make demo PYTHON=python3.14")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch .venv/.installed $@
