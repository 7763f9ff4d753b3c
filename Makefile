VERSION := $(shell cat .python-version)
PYTHON ?= $(if $(filter Windows_NT,$(OS)),py -$(VERSION),python$(VERSION))
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
PIP := $(BIN)/python -m pip install --constraint constraints.txt
VENV := .venv/.python-$(VERSION)
READY := .venv/.ready

.PHONY: demo test lint benchmark soak examples keywords

demo: $(READY)
	$(BIN)/gapgen demo

test: $(READY)
	$(BIN)/pytest -q -n 2

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

keywords: $(READY)
	$(BIN)/python -m tools.generate_keywords

# These need GAPGEN_DATA: see docs/architecture.md.
benchmark: $(READY)
	$(BIN)/python -m benchmarks.run $(ONLY)

soak: $(READY)
	$(BIN)/python -m benchmarks.soak

examples: $(READY)
	$(BIN)/python -m benchmarks.examples

$(VENV):
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -c "open('$@', 'w')"

$(READY): $(VENV) pyproject.toml constraints.txt
	@echo "Setting up .venv. This downloads about 0.5 GB, and on Linux 3 GB more for torch's"
	@echo "CUDA libraries. Without a GPU, stop now and run: make demo CPU=1"
ifdef CPU
	$(PIP) torch --index-url https://download.pytorch.org/whl/cpu --no-deps
endif
	$(PIP) --editable ".[dev]"
	$(BIN)/python -c "open('$@', 'w')"
