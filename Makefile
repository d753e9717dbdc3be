# Each target installs what it needs into .venv. `make test PYTHON=python3.15` selects the interpreter.
CANDIDATES := $(or $(PYTHON),python3 python3.14 python3.15)
VERSION_CHECK := import sys; sys.exit(sys.version_info < (3, 14))
INTERPRETER := $(shell for name in $(CANDIDATES); do $$name -c '$(VERSION_CHECK)' 2>/dev/null && echo $$name && break; done)
ifeq ($(INTERPRETER),)
$(error Python 3.14 or later was not found (tried $(CANDIDATES)): install it, or pass PYTHON=/path/to/python)
endif
VERSION := $(shell $(INTERPRETER) -c 'import sysconfig; print(sysconfig.get_python_version())')
ifneq ($(shell $(INTERPRETER) -c 'import ensurepip, venv' 2>/dev/null && echo found),found)
$(error $(INTERPRETER) has no venv module: install it (on Debian and Ubuntu, the package python$(VERSION)-venv))
endif
BIN := .venv/bin
SLOW_TESTS := slow or real_model or real_server or cluster

.PHONY: demo test test-all lint docs

demo: .venv/installed
	$(BIN)/ideoscope audit --out runs/demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 -m "not ($(SLOW_TESTS))"

test-all: test
	$(BIN)/pytest -m "$(SLOW_TESTS)"

docs: .venv/installed
	$(BIN)/python -m ideoscope.cli.reference >docs/configuration.md

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Another Python version gets a new environment.
.venv/python-$(VERSION):
	$(INTERPRETER) -m venv --clear .venv
	touch $@

.venv/installed: pyproject.toml .venv/python-$(VERSION)
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
