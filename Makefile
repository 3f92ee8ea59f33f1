PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
# A strict editable install lets mypy follow the package's layout, but must be repeated when a file is added.
EDITABLE := --config-settings editable_mode=strict --editable
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
SOURCE_FOLDERS := $(shell find pipeline flows -type d -not -name __pycache__)

.PHONY: run test test-slow lint coverage docs gpu-check

run: .venv/installed
	$(BIN)/replaylake run

test: .venv/installed-dev
	$(PYTEST) -m "not slow"

test-slow: .venv/installed-dev
	$(PYTEST) -m slow $(ARGS)

coverage: .venv/installed-dev
	$(PYTEST) --cov -m "not slow"

docs: .venv/installed-dev
	$(BIN)/python -m tools.reference
	$(BIN)/python -m tools.results
	$(BIN)/mkdocs build

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --package replaylake
	$(BIN)/lint-imports --no-cache

# For a GPU host that has its own torch: it runs from the checkout, and installs nothing.
gpu-check:
	mkdir -p build/bare && ln -sfn ../../pipeline build/bare/replaylake
	PYTHONPATH="$(CURDIR)/build/bare:$$PYTHONPATH" $(PYTHON) -m benchmarks.gpu $(ARGS)

.venv/created: constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) torch
	touch $@

.venv/installed: .venv/created pyproject.toml $(SOURCE_FOLDERS)
	$(INSTALL) $(EDITABLE) .
	touch $@

# Compiling every module of every extra takes minutes, and most are never imported.
.venv/installed-dev: .venv/created pyproject.toml $(SOURCE_FOLDERS)
	$(INSTALL) --no-compile $(EDITABLE) '.[dev,onnx,pretrained,ray,rlds,s3,tune,video,zarr]'
	touch $@ .venv/installed
