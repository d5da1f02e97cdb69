# Each target first sets up what it needs in $(VENV). ARGS passes flags on:
#   make train ARGS='--config.data.source=chats.csv --workdir=runs/chats'
PYTHON ?= python3
VENV ?= .venv
CONFIG ?= configs/epimeed_plus.py
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

.PHONY: train chat install test system lint parity bench paper

train: install
	$(BIN)/python -m red_jax.train --config=$(CONFIG) $(ARGS)

chat: install
	$(BIN)/python -m red_jax.chat $(ARGS)

paper: install
	$(BIN)/python -m red_jax.paper --source='$(SOURCE)' $(ARGS)

install: $(VENV)/.has-dev

test: install
	$(PYTEST) $(ARGS)

system: install
	$(PYTEST) -m system $(ARGS)

# shellcheck comes from your system's package manager.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	shellcheck launch/*.sh .ci/run

# Only TRL's copies of chat templates are read, so none of its dependencies is needed.
parity: install $(VENV)/.has-parity
	$(BIN)/python -m pip install --quiet --no-deps --constraint constraints.txt trl
	$(BIN)/python -m pytest -m parity tests/parity $(ARGS)

bench: install $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.run $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: setup.py constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
