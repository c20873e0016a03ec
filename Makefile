PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo ui test test-slow test-services chaos weather bench lint docs lock

install: $(VENV)/installed

demo: $(VENV)/installed
	$(BIN)/crawl-pipeline demo

ui: $(VENV)/installed
	$(BIN)/crawl-pipeline ui

test: $(VENV)/installed-dev
	$(BIN)/pytest -n 4 --dist loadfile -m "not services and not slow"

# The tests that kill and signal many processes, or work through a stand-in for S3. They need only Python.
test-slow: $(VENV)/installed-dev
	$(BIN)/pytest -n 4 --dist loadfile -m "slow and not services"

# The tests that need Chromium, PostgreSQL, Redis, SeaweedFS, MediaWiki or nftables. Each skips, saying why, if its program is missing.
test-services: $(VENV)/installed-dev
	$(BIN)/pytest -n 2 --dist loadfile -m services -rs

chaos: $(VENV)/installed-dev
	$(BIN)/python -m tests.crash.chaos --kills 200 --seed 1

# Linux only: each wave runs in a network namespace of its own. It needs iproute2 and nftables.
weather: $(VENV)/installed-dev
	$(BIN)/python -m tests.weather.weather $(ARGS)

# Linux only: it runs in a network namespace of its own. docs/performance.md lists the programs that it needs.
bench: $(VENV)/installed-dev .tools/bench/installed
	unshare $(if $(filter 0,$(shell id -u)),,--map-root-user) --net --mount $(BIN)/python benchmarks/run.py $(ARGS)

docs: $(VENV)/installed
	$(BIN)/python docs/generate.py

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites the pinned requirements from pyproject.toml. Needs uv.
LOCK := uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --no-header --no-annotate
lock:
	$(LOCK) --extra dev -o requirements-dev.txt
	$(LOCK) --constraint requirements-dev.txt -o requirements.txt

$(VENV)/installed: pyproject.toml requirements.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --requirement requirements.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

.tools/bench/installed: benchmarks/requirements.txt
	$(PYTHON) -m venv .tools/bench
	.tools/bench/bin/pip install --quiet --requirement $<
	touch $@

$(VENV)/installed-dev: $(VENV)/installed requirements-dev.txt
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	touch $@
