# `make devnet` and `make test` need only Python 3.11 or later. Everything is installed into .venv.
PYTHON ?= python3
ARGS ?=
VENV ?= .venv
PROJECT ?= --editable .
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
LOCKED := --constraint constraints.txt
CPU_TORCH := $(shell grep '^torch==' constraints.txt)+cpu
# Sorted by their number of tests, the few long files would come last, and often on one worker.
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: devnet test test-services lint install lock

devnet: install
	@$(BIN)/gradmint devnet $(ARGS)

test: $(VENV)/dev
	$(PYTEST) -m "not services" $(ARGS)

# These need Tor, Redis, anvil, PostgreSQL and Chromium; .ci/run installs them.
test-services: $(VENV)/dev
	$(PYTEST) -m services $(ARGS)

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/runtime

# Linux's default PyTorch brings gigabytes of CUDA, so a machine with no NVIDIA driver gets the CPU build:
# from wherever pip is already pointed if that has it, or else from PyTorch's own index.
$(VENV)/runtime: pyproject.toml constraints.txt
	@echo "Installing into $(VENV); this takes a minute or two." >&2
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "Gradmint needs Python 3.11 or later")'
	@$(PYTHON) -m venv $(VENV)
	@if [ "$$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1; then \
		$(PIP) --no-deps '$(CPU_TORCH)' 2>/dev/null || \
		$(PIP) --no-deps '$(CPU_TORCH)' --index-url https://download.pytorch.org/whl/cpu; \
	fi
	@$(PIP) $(LOCKED) $(PROJECT) >&2
	@touch $@

$(VENV)/dev: $(VENV)/runtime
	@$(PIP) $(LOCKED) --editable '.[dev]' >&2
	@touch $@

# Records the versions in .venv, once the tests pass with them.
lock:
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt
