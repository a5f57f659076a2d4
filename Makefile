# make run [PHOTOS=folder] [ARGS="--port 9000"]     make test     make lint
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin

# Through the environment and unexpanded, so that any folder name stays one piece of text.
override PHOTOS := $(value PHOTOS)
export PHOTOS

.PHONY: run test lint benchmarks

run: $(if $(PHOTOS),,.venv/has-samples) .venv/has-media
	@if [ -n "$$PHOTOS" ]; then exec $(BIN)/flyrank serve $(ARGS) -- "$$PHOTOS"; \
	else exec $(BIN)/flyrank serve --samples $(ARGS); fi

test: .venv/has-test
	@command -v chromium chromium-browser google-chrome >/dev/null || $(BIN)/playwright install chromium \
	  || echo "Chromium could not be downloaded: install it to run the page's tests too."
	$(BIN)/pytest $(ARGS)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/has-benchmarks

# Installs flyrank with one extra. pip is left alone once that is done, so no network is needed.
.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable ".[$*]"
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("flyrank needs Python 3.14 or newer: name one with PYTHON=")'
	$(PYTHON) -m venv .venv
