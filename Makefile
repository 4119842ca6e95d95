PYTHON ?= python3
BIN := .venv/bin
TORCH := torch==2.13.0
SPHINX := $(BIN)/sphinx-build --fail-on-warning --fresh-env

.PHONY: test demo docs bench

# Without a GPU, take PyTorch's CPU build: from pip's own sources if they have it, else from PyTorch's index.
.venv/ready: setup.py
	$(PYTHON) -m venv .venv
	if command -v nvidia-smi >/dev/null || [ "$$(uname)" = Darwin ]; then $(BIN)/pip install -q $(TORCH); \
	else $(BIN)/pip install -q $(TORCH)+cpu 2>/dev/null \
	  || $(BIN)/pip install -q $(TORCH) --index-url https://download.pytorch.org/whl/cpu; fi
	$(BIN)/pip install -q -e ".[test,docs]"
	touch $@

# error-parity pins numpy<2 but runs on NumPy 2; the bench extra holds what it imports.
.venv/bench-ready: .venv/ready
	$(BIN)/pip install -q -e ".[bench]"
	$(BIN)/pip install -q --no-deps error-parity
	touch $@

test: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(SPHINX) -q -b dummy -D gallery_pictures=0 docs build/docs-check
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

demo: .venv/ready
	$(BIN)/python examples/demo.py $(if $(DATA),"$(DATA)")

docs: .venv/ready
	$(SPHINX) -d build/docs -D gallery_data="$(DATA)" docs site

bench: .venv/bench-ready
	for script in $$(grep -l __main__ benchmarks/*.py); do \
	  echo "## $$script"; $(BIN)/python $$script $(if $(DATA),--data "$(DATA)") || exit; done
