BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet
BENCHMARKS := quality choosing_k commands wide sweep ward transactions market live_market year prefect_year
LOWEST := $(BIN)/uv pip install --quiet --compile-bytecode --python build/lowest
# pip compiles what it installs, but not an editable project.
COMPILE := $(BIN)/python -m compileall -q coinclusters flows tasks expectations warehouse

.PHONY: install demo test test-lowest lint wheel bench FORCE

install: .venv/installed

demo: .venv/installed
	$(BIN)/coinclusters demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

# The suite on the lowest version of each dependency that pyproject.toml allows.
test-lowest: .venv/installed-dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/lowest
	$(LOWEST) --resolution lowest-direct --editable .
	$(LOWEST) --constraint constraints.txt hypothesis openpyxl playwright pytest pytest-xdist
	$(LOWEST) scikit-learn
	build/lowest/bin/pytest --numprocesses 2 --dist loadgroup

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

wheel: .venv/installed-dev
	rm -rf dist && $(BIN)/python -m build --quiet

bench: .venv/installed-dev
	$(INSTALL) --constraint constraints.txt --editable ".[bench]"
	$(COMPILE)
	for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py || exit; done

# The script runs every time, and changes the file only if .venv is missing or has another Python.
.venv/pyvenv.cfg: FORCE
	@sh scripts/create_venv.sh

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	@echo "Installing into .venv, which takes a minute or two the first time."
	$(INSTALL) --constraint constraints.txt --editable .
	$(COMPILE)
	touch $@

# The second DuckDB is the oldest client that the warehouse must open in. The second NumPy is for
# mypy: see pyproject.toml.
.venv/installed-dev: .venv/installed
	$(INSTALL) --constraint constraints.txt --editable ".[dev,dask]"
	$(INSTALL) --upgrade --no-warn-conflicts --target .venv/duckdb-1.4 "duckdb==1.4.*"
	$(INSTALL) --upgrade --no-warn-conflicts --target .venv/numpy-2.4 "numpy==2.4.*"
	touch $@
