PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
TORCH := $(shell sed -n 's/^torch==//p' constraints.txt)

.PHONY: install install-gpu bench test lint

install: .venv/installed

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info[:2] <= (3, 13) else \
		"duelbench needs Python 3.11 to 3.13. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[torch,tf,dev]'
	touch $@

# `===` refuses a "+cpu" build of the same version, which `==` would keep.
install-gpu: install
	$(INSTALL) 'torch===$(TORCH)' 'tensorflow[and-cuda]'

bench: install
	$(BIN)/python run.py -m framework=torch,tf batch=1,2,4,8

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
