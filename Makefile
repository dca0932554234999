PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt $(PIP_OPTIONS)
TORCH := $(shell sed -n 's/^torch==//p' constraints.txt)
UNPACK := xargs $(BIN)/pip install --quiet --no-compile --no-deps --ignore-installed $(PIP_OPTIONS)
LARGEST := ^(tensorflow|torch|jaxlib|mlflow|scipy|pandas|transformers)[<=]=
ADD_TRANSFORMERS_4 := -m duelbench add-transformers4 \
	--pip-args='--quiet --constraint constraints.txt $(PIP_OPTIONS)'

.PHONY: install install-gpu bench docs test test-quick lint
.PHONY: unpack-largest unpack-others resolve byte-compile
MAKEFLAGS += --no-print-directory

install: .venv-transformers4/installed

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info[:2] <= (3, 13) else \
		"duelbench needs Python 3.11 to 3.13. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

# pip unpacks, resolves and byte-compiles on one core. So an empty environment gets the pinned
# versions from two pips at once, and they are compiled while a third adds whatever they lack.
.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	if [ -z "$$($(BIN)/pip freeze)" ]; then \
		$(MAKE) --jobs 2 unpack-largest unpack-others && $(MAKE) --jobs 2 resolve byte-compile; \
	else $(MAKE) resolve; fi
	touch $@

resolve:
	$(INSTALL) 'transformers>=5' \
		--editable '.[torch,torchao,tensorflow,keras,jax,ort,genai,openvino,slurm,joblib,dev]'

# Left to the first import, this would count in a first sweep's prepare_s. As pip does, it passes
# over a library's files that are written for another version of Python.
byte-compile:
	$(BIN)/python -W ignore -m compileall -qq -j 0 -x '/tests/' .venv/lib || true

unpack-largest:
	grep -E '$(LARGEST)' constraints.txt | $(UNPACK)

unpack-others:
	grep -Ev '^#|$(LARGEST)' constraints.txt | $(UNPACK)

# For framework=tf, and the models that transformers 5 has dropped. It borrows the rest from .venv.
.venv-transformers4/installed: .venv/installed
	$(BIN)/python $(ADD_TRANSFORMERS_4)
	touch $@ .venv/installed-for-bench

.venv/installed-for-bench: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) 'transformers>=5' --editable '.[torch,tensorflow]'
	$(BIN)/python $(ADD_TRANSFORMERS_4)
	touch $@

# `===` refuses a "+cpu" build of the same version, which `==` would keep.
install-gpu: install .venv-tf-transformers4/installed .venv-jax/installed
	$(INSTALL) 'torch===$(TORCH)'

# TensorFlow's CUDA 12 libraries and PyTorch's CUDA 13 ones would overwrite each other's files.
# On CUDA, the workers of TensorFlow and JAX find these environments by their names.
.venv-tf/installed: FRAMEWORK := 'tensorflow[and-cuda]' tf-keras
.venv-jax/installed: FRAMEWORK := 'jax[cuda13]'
.venv-tf/installed .venv-jax/installed: constraints.txt | $(BIN)/python
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/pip install --quiet --constraint constraints.txt $(PIP_OPTIONS) \
		$(FRAMEWORK) keras-hub 'transformers>=5' pillow scipy soundfile
	touch $@

.venv-tf-transformers4/installed: .venv-tf/installed
	PYTHONPATH=src .venv-tf/bin/python $(ADD_TRANSFORMERS_4)
	touch $@

bench: .venv/installed-for-bench
	$(BIN)/python run.py -m framework=torch,tf batch=1,2,4,8

docs: install
	$(BIN)/python docs/key_table.py > docs/keys.md
	$(BIN)/python docs/framework_table.py

# Three processes keep two cores busy, since many tests wait for scripted workers.
test: install
	$(BIN)/python -m pytest --numprocesses 3 --dist worksteal

test-quick: install
	$(BIN)/python -m pytest --quiet --numprocesses 2 --dist worksteal --durations=3 -m 'not slow'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
