SHELL := bash
.SHELLFLAGS := -o pipefail -c
PYTHON ?= python3
STACK ?= lite
VENV ?= .venv
CONDA ?= micromamba
WINE ?= wine
BIN := $(VENV)/bin
# Two processes of one thread each. More threads would spin while they wait for a core.
PYTEST = OMP_NUM_THREADS=1 $(1)/bin/python -m pytest -n 2 --dist loadfile
FROM_CONDA_FORGE := --yes --quiet --override-channels --channel conda-forge

# pip is told not to compile, since most modules are never imported. So Python must keep those that it compiles.
unexport PYTHONDONTWRITEBYTECODE

# Subsets are picked by their markers. Naming the marked files spares pytest the others, some of which need Linux.
MARKED = $(sort $(shell grep -rlE --include='test_*.py' 'mark\.($(1))' tests))
QUICK = -m '(portable or quick) and not slow' $(call MARKED,portable|quick)
PORTABLE = -m 'portable and not slow' $(call MARKED,portable)

.PHONY: demo test quick end-to-end gpu lint install
.PHONY: test-onedl test-compiled test-floor test-newest quick-floor test-windows

demo: $(BIN)/mmbatch
	$(BIN)/mmbatch demo

test: $(BIN)/mmbatch
	$(call PYTEST,$(VENV))

quick: $(BIN)/mmbatch
	$(call PYTEST,$(VENV)) -q $(QUICK)

# The slow tests that CI runs too: the manual's commands, and the wheel.
end-to-end: $(BIN)/mmbatch
	$(call PYTEST,$(VENV)) -m slow tests/test_docs.py tests/stacks/test_wheel.py

gpu: $(BIN)/mmbatch
	$(BIN)/python tools/check_gpu.py

lint: $(BIN)/mmbatch
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy mmbatch _mmbatch_script.py
	$(BIN)/lint-imports --no-logo

# The command is installed last, so an install that was cut short is taken up again.
install $(BIN)/mmbatch:
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --no-compile -r requirements/$(STACK).txt -r requirements/dev.txt
	$(BIN)/pip install --no-compile --no-deps -r requirements/$(STACK)-openmmlab.txt
	$(BIN)/pip install --no-deps --no-build-isolation -e .

test-onedl:
	$(MAKE) test STACK=onedl VENV=.venv-onedl

# The stacks whose Python comes from conda-forge.

test-compiled test-floor test-newest: test-%: .venv-%/with-mmbatch
	$(call PYTEST,.venv-$*)

quick-floor: .venv-floor/with-mmbatch
	$(call PYTEST,.venv-floor) -q $(QUICK)

.PRECIOUS: .venv-%/ready

.venv-%/ready: requirements/%-conda.txt requirements/%.txt
	rm -rf $(@D)
	$(CONDA) create $(FROM_CONDA_FORGE) --prefix $(abspath $(@D)) --file $<
	$(if $(MMCV),$(CONDA) install $(FROM_CONDA_FORGE) --prefix $(abspath $(@D)) --no-deps '$(MMCV)')
	$(@D)/bin/pip install --quiet --no-compile --no-deps -r requirements/$*.txt
	touch $@

.venv-compiled/ready: MMCV := mmcv=2.1.0=cpu_py310*

.venv-%/with-mmbatch: .venv-%/ready
	$(@D)/bin/pip install --quiet --no-deps --no-build-isolation -e .
	touch $@

# Windows, under Wine.

# torch aborts on Wine's own C++ runtime, so it gets Microsoft's, which came with Python.
# Its Python can write to a pipe, but not to a file.
test-windows: .venv-windows/ready
	WINEPREFIX=$(abspath .venv-windows/wine) WINEDEBUG=-all PYTHONPATH=Z:$(CURDIR) \
		WINEDLLOVERRIDES=msvcp140,vcruntime140,vcruntime140_1=native \
		$(WINE) .venv-windows/python.exe -m pytest -q $(PORTABLE) < /dev/null 2>&1 | cat

# conda leaves a folder `lib`, which would hide `Lib` from Wine.
.venv-windows/ready: requirements/windows.txt
	rm -rf $(@D)
	$(CONDA) create $(FROM_CONDA_FORGE) --prefix $(abspath $(@D)) --platform win-64 python=3.10
	rm -rf $(@D)/lib
	$(PYTHON) -m pip install --quiet --no-compile --no-deps --only-binary :all: -r $< \
		--platform win_amd64 --python-version 3.10 --target $(@D)/Lib/site-packages
	touch $@
