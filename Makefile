PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin

.PHONY: demo test lint gpu models

demo: .venv/.core
	$(BIN)/edgewise demo

test: .venv/.dev
	$(BIN)/pytest

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Every GPU test and benchmark.
gpu: .venv/.dev
	$(BIN)/python -m benchmarks.gpu

# Needs EDGEWISE_DATA; see docs/model-card.md.
models: .venv/.dev
	$(BIN)/python -m benchmarks.models

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml requirements-dev.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint requirements-dev.txt --editable .
	touch $@

# The peers bring OpenCV's desktop build, which shares its files with the headless one and needs a display's libraries.
.venv/.dev: .venv/.core
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	$(BIN)/pip install --quiet --constraint requirements-dev.txt --force-reinstall --no-deps opencv-python-headless
	touch $@
