PYTHON ?= python3
STACK ?= lite
VENV ?= .venv
CONDA ?= micromamba
FLOOR ?= .venv-floor
BIN := $(VENV)/bin
# mmcv builds its ops if its build sees torch.
ISOLATION := $(if $(filter compiled,$(STACK)),--no-build-isolation)
# The pins of the development tools need a newer Python than the floor's, which lists its own.
DEV := $(if $(filter floor,$(STACK)),,-r requirements/dev.txt)

.PHONY: demo test test-compiled test-onedl test-floor gpu lint install

demo: $(BIN)/mmbatch
	$(BIN)/mmbatch demo

test: $(BIN)/mmbatch
	$(BIN)/python -m pytest

test-compiled test-onedl: test-%:
	$(MAKE) test STACK=$* VENV=.venv-$*

test-floor:
	test -x $(FLOOR)/bin/pip || $(CONDA) create --yes --prefix $(abspath $(FLOOR)) \
		--override-channels --channel conda-forge --file requirements/floor-conda.txt
	$(MAKE) test STACK=floor VENV=$(FLOOR)

gpu: $(BIN)/mmbatch
	$(BIN)/python tools/check_gpu.py

lint: $(BIN)/mmbatch
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy mmbatch
	$(BIN)/lint-imports --no-logo

# The command is installed last, so an install that was cut short is taken up again.
install $(BIN)/mmbatch:
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -r requirements/$(STACK).txt $(DEV)
	$(BIN)/pip install --no-deps $(ISOLATION) -r requirements/$(STACK)-openmmlab.txt
	$(BIN)/pip install --no-deps --no-build-isolation -e .
