PYTHON ?= python3
VENV ?= .venv
WORKERS ?= 3
BIN := $(VENV)/bin

.PHONY: demo test oracles appliance addon lint install

demo: install
	$(BIN)/edgellm demo

# Many tests wait on a daemon, so there are more workers than two cores would take. BLAS's idle threads would spin.
test: $(VENV)/.dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder --durations 10 \
		$(if $(ALL),,-m 'not slow')

oracles: $(VENV)/.dev
	$(PYTHON) -m venv .venv-transformers
	.venv-transformers/bin/pip install --quiet --requirement tests/oracles/requirements.txt
	.venv-transformers/bin/python -m tests.oracles.build
	$(BIN)/pytest tests/oracles

appliance: $(VENV)/.dev
	$(BIN)/pytest tests/appliance

addon: ADDON ?= dist/edgellm
addon:
	packaging/home-assistant/assemble $(ADDON)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.runtime

# Each installation compiles the kernels, so the developer's one stands for both.
$(VENV)/.runtime: EXTRAS = openvino
$(VENV)/.dev: EXTRAS = openvino,dev
$(VENV)/.runtime $(VENV)/.dev: pyproject.toml setup.py $(shell find npu/cpu/kernels -name '*.[ch]')
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "error: edgellm needs Python 3.11 or later; name one with make PYTHON=..." >&2; exit 2; }
	@$(PYTHON) -m venv $(VENV) || { echo "error: on Debian, run apt-get install python3-venv" >&2; exit 2; }
	$(BIN)/pip install --quiet --editable ".[$(EXTRAS)]"
	@touch $@ $(VENV)/.runtime
