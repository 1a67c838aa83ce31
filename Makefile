PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
PYTEST = $(BIN)/pytest -n 2 --dist loadfile

.PHONY: demo test test-slow lint benchmarks

demo: $(VENV)/.base
	$(BIN)/python -m rankjax

test: $(VENV)/.test
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.test $(VENV)/.notebooks $(VENV)/.flax
	$(PYTEST) -m slow

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python

# The peers get an environment of their own.
benchmarks:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -e ".[notebooks,language]" -r benchmarks/peers/requirements.txt
	.venv-peers/bin/python -m benchmarks $(ONLY)

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.%: $(VENV)/.base
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
