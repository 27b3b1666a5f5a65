PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv

.PHONY: demo test test-slow lint docs

demo: $(VENV)/.product
	$(VENV)/bin/gpost demo

test: $(VENV)/.dev
	$(VENV)/bin/pytest -q -n auto -m "not slow"

test-slow: $(VENV)/.dev
	$(VENV)/bin/pytest -q -n auto -m slow

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

docs: $(VENV)/.dev
	$(VENV)/bin/sphinx-build -q --fail-on-warning docs docs/_site

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/pip install -q -e .
	touch $@

$(VENV)/.dev: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/pip install -q -e ".[dev]"
	touch $@ $(VENV)/.product
