PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test appliance lint install

demo: install
	$(BIN)/edgellm demo

test: install $(VENV)/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

appliance: install $(VENV)/.dev
	$(BIN)/pytest tests/appliance

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.runtime

$(VENV)/.runtime: pyproject.toml setup.py $(shell find npu/cpu/kernels -name '*.[ch]')
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "error: edgellm needs Python 3.11 or later; name one with make PYTHON=..." >&2; exit 2; }
	@$(PYTHON) -m venv $(VENV) || { echo "error: on Debian, run apt-get install python3-venv" >&2; exit 2; }
	$(BIN)/pip install --quiet --editable ".[openvino]"
	@touch $@

$(VENV)/.dev: pyproject.toml | $(VENV)/.runtime
	$(BIN)/pip install --quiet --editable ".[dev]"
	@touch $@
