VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
WITH_TORCH := $(VENV)/.with-torch

# The first Python for which every locked package has a wheel. A Mac's own python3 is too old.
SUITS := -c 'import platform, sys; newest = 13 if platform.mac_ver()[0].startswith("13.") else 14; \
	sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, newest))'
PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11 python3.14; do \
	$$python $(SUITS) 2>/dev/null && echo $$python && break; done)

.PHONY: run pytorch test test-fast test-slow lint bench wheel lock

run: $(READY)
	$(BIN)/fleet local $(ARGS)

# Adds PyTorch's CPU build, after which `make run` takes `framework: pytorch`.
pytorch: $(WITH_TORCH)

# Two files at a time, since much of a lab test is waiting. In their own order, the longest start first.
test: $(WITH_TORCH)
	$(BIN)/pytest -m 'not slow' -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

test-fast: $(WITH_TORCH)
	$(BIN)/pytest -m 'not slow and not docker and not processes' -n 2 --dist loadfile \
		$(addprefix --ignore=tests/,jobs export trainer system lab faults releases virtual \
		properties meadow/rounds/test_fault_schedules.py) $(ARGS)

test-slow: $(WITH_TORCH)
	$(BIN)/pytest -m slow $(ARGS)

lint: $(WITH_TORCH)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/deptry app fleet
	$(BIN)/mypy

bench: $(WITH_TORCH)
	$(BIN)/python -m benchmarks.speed $(ARGS)

wheel: $(READY)
	$(BIN)/python -m build --wheel --no-isolation

COMPILE := $(BIN)/uv pip compile --quiet --python-version 3.11 --no-header --no-annotate
# TensorFlow asks for h5py below 3.15, which has no wheel for Python 3.14.
H5PY := "h5py<3.15; python_version < '3.14'" "h5py==3.15.1; python_version >= '3.14'"
# dp-accounting asks for an attrs below 24, and works with later ones.
ATTRS := "attrs>=24"
# torch is left out of the locks for CPUs, so that no installer can take its CUDA build. docker/install-torch adds it.
NO_TORCH := --config-file docker/cpu-torch.toml --no-emit-package torch
AS_IMAGE := --universal --no-config --constraints locks/pytorch-image.txt
lock: $(READY)
	printf '%s\n' $(H5PY) $(ATTRS) | $(COMPILE) --overrides - --universal pyproject.toml --extra simulate --group dev -o locks/dev.txt $(ARGS)
	$(COMPILE) --universal --group image -o locks/image.txt $(ARGS)
	$(COMPILE) --universal --group cuda -o locks/cuda.txt $(ARGS)
	$(COMPILE) --universal --group evaluate -o locks/evaluate.txt $(ARGS)
	$(COMPILE) --python-platform aarch64-manylinux_2_17 --only-binary :all: --group node -o locks/node.txt $(ARGS)
	$(COMPILE) --universal $(NO_TORCH) --constraints locks/dev.txt --group pytorch-dev -o locks/pytorch-dev.txt $(ARGS)
	$(COMPILE) --universal $(NO_TORCH) --constraints locks/image.txt --group pytorch-image -o locks/pytorch-image.txt $(ARGS)
	$(COMPILE) $(AS_IMAGE) --group pytorch-evaluate -o locks/pytorch-evaluate.txt $(ARGS)
	$(COMPILE) $(AS_IMAGE) --group pytorch-cuda -o locks/pytorch-cuda.txt $(ARGS)
	$(COMPILE) $(AS_IMAGE) --group pytorch-cuda-pascal -o locks/pytorch-cuda-pascal.txt $(ARGS)
	$(COMPILE) --python-platform aarch64-manylinux_2_28 --constraints locks/node.txt --group pytorch-node \
		$(addprefix --no-emit-package=,numpy packaging protobuf) -o locks/pytorch-node.txt $(ARGS)

$(READY): pyproject.toml locks/dev.txt
	@"$(PYTHON)" $(SUITS) 2>/dev/null || { \
	echo "Meadow needs Python 3.11, 3.12, 3.13 or 3.14 (on macOS 13, not 3.14)."; \
	echo "Found: $$("$(or $(PYTHON),python3)" -V 2>/dev/null || echo no Python)"; \
	echo "Install one of them, or name it: make PYTHON=/path/to/python"; exit 2; }
	"$(PYTHON)" -m venv $(VENV)
	@echo "Installing TensorFlow and Flower into $(VENV). This takes a few minutes, once."
	$(BIN)/pip install --quiet --no-deps --only-binary :all: -r locks/dev.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@

# A version that ends in +cpu is never a CUDA build, but pip finds one only in an index that the user has added.
# On x86 Linux the ordinary wheel is a CUDA build of several GB, so conda-forge's takes its place.
$(WITH_TORCH): $(READY) locks/pytorch-dev.txt
	@echo "Installing PyTorch's CPU build into $(VENV)."
	$(BIN)/pip install --quiet --no-deps --only-binary :all: -r locks/pytorch-dev.txt
	@$(BIN)/pip show --quiet torch 2>/dev/null || $(BIN)/pip install --quiet --no-deps torch==2.13.0+cpu 2>/dev/null || \
	if [ "$$(uname -sm)" = "Linux x86_64" ]; \
	then $(BIN)/python docker/install-conda.py locks/conda-torch.txt $(VENV)/lib/python3*/site-packages; \
	else $(BIN)/pip install --quiet --no-deps --only-binary :all: -r locks/torch.txt; fi
	@touch $@
