# Each target does all its own set-up, in .venv.
#
#   make demo [DATA=mnist]   train on a table and on handwritten digits, beside peers
#   make test [ARGS=...]     run the tests
#   make bench [ARGS=...]    run the benchmark; ARGS=--help lists its options
#   make lint                ruff, mypy, clang-format and the layers' imports
#   make test-gpu [ARGS=...] test and time the GPU at hand, in the active environment, offline
#   make gpu-kit [ARGS=...]  gather the wheels and data for that, where there is a network
#
# PEERS=1 also installs PyTorch, JAX, MPI and Intel's scikit-learn extension: several gigabytes.
# Without them, the tests and timings that need them are left out.

PYTHON ?= python3
DATA ?= digits
BIN := .venv/bin

# CUDA takes minutes to compile, and is of no use on a machine without a driver.
export FASTLIN_CUDA ?= $(if $(shell command -v nvidia-smi),AUTO,OFF)
ifneq ($(wildcard ../shared/data),)
  export FASTLIN_DATA ?= $(abspath ../shared/data)
endif

IN_VENV := PATH="$(CURDIR)/$(BIN):$$PATH"
INSTALL := $(IN_VENV) $(BIN)/python -m pip install --quiet
NATIVE := $(shell find csrc -type f) $(wildcard cmake/* CMakeLists.txt)
FORMATTED := $(shell find $(wildcard benchmarks csrc examples include tests) -name '*.[ch]pp' -o -name '*.cu' -o -name '*.cuh' -o -name '*.h')
OPTIONAL := $(if $(filter 1,$(PEERS)),.venv/peers.group)

.PHONY: demo test bench lint test-gpu gpu-kit install clean

demo: install .venv/demo.group
	$(BIN)/python -m benchmarks.demo $(DATA)

test: install .venv/test.group $(OPTIONAL)
	$(IN_VENV) $(BIN)/python -m pytest $(ARGS)

bench: install .venv/test.group $(OPTIONAL)
	$(BIN)/python -m benchmarks $(ARGS)

lint: install .venv/lint.group $(OPTIONAL)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@$(BIN)/clang-format --dry-run --Werror $(FORMATTED)
	$(BIN)/lint-imports --no-cache
	@.ci/check-includes
	$(BIN)/mypy $(if $(wildcard .venv/lib/*/site-packages/torch),,--exclude fastlin/torch/)

test-gpu:
	$(PYTHON) tests/cuda/on_gpu.py $(ARGS)

gpu-kit: install
	$(BIN)/python tests/cuda/gather_kit.py $(ARGS)

install: .venv/fastlin.$(FASTLIN_CUDA)

clean:
	rm -rf .venv build dist

.venv/created:
	$(PYTHON) -m venv .venv
	$(INSTALL) 'pip>=25.1'
	@echo 'cmake_minimum_required(VERSION 3.25)' >.venv/check.cmake
	@cmake -P .venv/check.cmake 2>/dev/null || $(INSTALL) cmake
	@command -v ninja >/dev/null || $(INSTALL) ninja
	@touch $@

.venv/%.group: pyproject.toml | .venv/created
	$(INSTALL) --group $*
	@touch $@

# The build tools live in .venv, so that a rebuild compiles only what has changed.
.venv/fastlin.$(FASTLIN_CUDA): $(NATIVE) .venv/build.group
	@echo "Compiling fastlin; the first time takes a few minutes."
	$(INSTALL) --no-build-isolation --editable .
	@$(BIN)/python -c 'import fastlin'
	@rm -f .venv/fastlin.*
	@touch $@
