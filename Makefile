PYTHON ?= python$(shell cat .python-version)
CORES ?= $(shell getconf _NPROCESSORS_ONLN)
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install

.PHONY: setup demo test lint benchmark docs

setup: .venv/installed

demo: setup
	$(BIN)/snakemake --cores $(CORES) --rerun-incomplete --config size=demo $(CONFIG)
	@$(BIN)/tracerfield summary --config size=demo $(CONFIG)

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

benchmark: setup
	$(BIN)/python -m benchmarks $(OPTIONS)

docs: setup
	$(BIN)/python docs/reference.py > docs/settings-reference.md

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint

.venv/installed: requirements.txt pyproject.toml
	@command -v $(PYTHON) >/dev/null || { echo "There is no $(PYTHON). Install it, or name it: make PYTHON=PATH"; exit 1; }
	@command -v $${CC:-cc} >/dev/null && command -v $${CXX:-c++} >/dev/null || \
		{ echo "CLASS is built from source and needs C and C++ compilers (Debian: apt install build-essential)."; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/python -c 'import sys; sys.exit(sys.version_info < (3, 14) and ".venv has a Python older than 3.14. Delete it, and run make setup with 3.14.")'
	$(INSTALL) --quiet --requirement requirements.txt --editable '.[dev]'
	touch $@
