# Every target makes its own environment in .venv; only Python 3.11 or later is needed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest
WORKERS ?= 2

.PHONY: demo test test-browser test-long lint lint-web check-install clean

demo: $(VENV)/has-demo
	$(BIN)/python examples/semantic_search.py

test: $(VENV)/has-test
	scripts/with-system vulkan $(PYTEST) -n $(WORKERS) $(ARGS)

test-browser: $(VENV)/has-test $(VENV)/has-browser
	scripts/with-system vulkan scripts/with-system chromium $(PYTEST) -n $(WORKERS) -m 'browser and not long' $(ARGS)

test-long: $(VENV)/has-test $(VENV)/has-browser $(VENV)/has-demo $(VENV)/has-bench
	scripts/with-system vulkan scripts/with-system chromium $(PYTEST) -m long $(ARGS)

lint: $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Node.js fetches these two on first use.
lint-web:
	npx --yes @biomejs/biome@2.6.11 ci
	npx --yes --package typescript@7.1.2 tsc --project src/tensorweft/web/assets

check-install: $(VENV)/has-test
	scripts/with-system vulkan $(BIN)/python scripts/check_install.py

clean:
	rm -rf $(VENV) build dist

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

export VENV
