PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint models

demo: .venv/.core .venv/.kernels
	$(BIN)/edgewise demo

test: .venv/.dev .venv/.kernels
	$(BIN)/pytest

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs EDGEWISE_DATA; see docs/model-card.md.
models: .venv/.dev .venv/.kernels
	$(BIN)/python -m benchmarks.models

.venv/.core: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements-dev.txt --editable .
	touch $@

# The peers bring OpenCV's desktop build, which shares its files with the headless one and needs a display's libraries.
.venv/.dev: .venv/.core
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	$(BIN)/pip install --quiet --constraint requirements-dev.txt --force-reinstall --no-deps opencv-python-headless
	touch $@

# Numba notices a change to a kernel's own file, but not to the files that it calls into.
.venv/.kernels: $(shell find src -name '*.py') | .venv/.core
	find src -name '*.nb[ic]' -delete
	touch $@
