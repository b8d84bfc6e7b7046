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

QUICK := tests/structures tests/released tests/models/test_preprocessor.py tests/cli/test_convert_recipes.py \
	$(addprefix tests/collate/test_,$(addsuffix _collate.py,packed padded typed)) \
	$(addprefix tests/transforms/test_,$(addsuffix .py,conventions everything_follows fused mixing twins yolo_twins))

.PHONY: demo test quick test-compiled test-onedl test-floor gpu lint install

demo: $(BIN)/mmbatch
	$(BIN)/mmbatch demo

test: $(BIN)/mmbatch
	$(BIN)/python -m pytest -n 2 --dist loadfile

# Geometry, packing and the released names, with few workers and no real model.
quick: $(BIN)/mmbatch
	$(BIN)/python -m pytest -n 2 --dist loadfile -q $(QUICK)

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
