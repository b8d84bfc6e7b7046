PYTHON ?= python3
STACK ?= lite
VENV ?= .venv
BIN := $(VENV)/bin
# mmcv builds its ops if its build sees torch.
ISOLATION := $(if $(filter compiled,$(STACK)),--no-build-isolation)

.PHONY: demo test test-compiled test-onedl gpu lint install

demo: $(BIN)/mmbatch
	$(BIN)/mmbatch demo

test: $(BIN)/mmbatch
	$(BIN)/python -m pytest

test-compiled test-onedl: test-%:
	$(MAKE) test STACK=$* VENV=.venv-$*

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
	$(BIN)/pip install -r requirements/$(STACK).txt -r requirements/dev.txt
	$(BIN)/pip install --no-deps $(ISOLATION) -r requirements/$(STACK)-openmmlab.txt
	$(BIN)/pip install --no-deps --no-build-isolation -e .
