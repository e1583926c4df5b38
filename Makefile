PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs dev

demo: .venv/.installed
	$(BIN)/marpipe run demo

test: dev
	$(BIN)/pytest

lint: dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

docs: .venv/.installed
	$(BIN)/python -m marpipe stages --markdown > docs/stages.md

dev: .venv/.installed-dev

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch .venv/.installed $@
