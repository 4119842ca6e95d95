PYTHON ?= python3
BIN := .venv/bin
TORCH := torch==2.13.0

.PHONY: test demo

# Without a GPU, take PyTorch's CPU build: from pip's own sources if they have it, else from PyTorch's index.
.venv/ready: setup.py
	$(PYTHON) -m venv .venv
	if command -v nvidia-smi >/dev/null || [ "$$(uname)" = Darwin ]; then $(BIN)/pip install -q $(TORCH); \
	else $(BIN)/pip install -q $(TORCH)+cpu 2>/dev/null \
	  || $(BIN)/pip install -q $(TORCH) --index-url https://download.pytorch.org/whl/cpu; fi
	$(BIN)/pip install -q -e ".[test]"
	touch $@

test: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

demo: .venv/ready
	$(BIN)/python examples/demo.py $(DATA)
