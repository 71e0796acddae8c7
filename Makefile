# Needs only Python 3.11 or newer and make. `make test PYTHON=python3.12 VENV=.venv312` picks another Python.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
UV := $(or $(shell command -v uv),.tools/bin/uv)
# `make test PINS=` takes the newest releases of the dependencies.
PINS ?= --constraint constraints.txt
INSTALL := $(UV) pip install --quiet --compile-bytecode $(PINS)
PYTEST := $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: demo test validate lint types wheel docs notebooks run-notebooks benchmark gpu constraints

demo: $(VENV)/.with-base
	$(BIN)/phistar demo --out demo-output

test: $(VENV)/.with-dev
	$(PYTEST) -m 'not validation' $(ARGS)

# The calibrations on thousands of mocks, and the checks on a million galaxies.
validate: $(VENV)/.with-dev
	$(PYTEST) -m validation $(ARGS)

lint: types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

types: $(VENV)/.with-dev
	$(BIN)/mypy

# Build the wheel and install it in a new environment. Outside the checkout, run the demo and check a user's types.
wheel: | $(UV)
	away=$$(mktemp -d) && trap 'rm -rf "$$away"' EXIT && \
	$(UV) build --quiet --python $(PYTHON) --out-dir "$$away" && $(UV) venv --quiet --python $(PYTHON) "$$away/venv" && \
	$(INSTALL) --python "$$away/venv" "$$away"/*.whl mypy && cp tests/typed_usage.py "$$away" && cd "$$away" && \
	venv/bin/phistar demo --out demo && venv/bin/mypy --strict typed_usage.py

# Rewrite the tables of options in docs/command-line.md from their declarations.
docs: $(VENV)/.with-base
	$(BIN)/python docs/option_tables.py

notebooks: $(VENV)/.with-notebooks
	$(BIN)/jupyter lab notebooks

# `make run-notebooks SAVE=--inplace` also stores the new output in them.
run-notebooks: $(VENV)/.with-dev
	TQDM_DISABLE=1 PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupyter execute $(SAVE) notebooks/*.ipynb

benchmark: $(VENV)/.with-benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

gpu: $(VENV)/.with-cuda $(VENV)/.with-dev $(VENV)/.with-benchmarks
	PHISTAR_TEST_DEVICE=gpu $(BIN)/pytest tests/numerics/test_devices.py
	$(BIN)/python -m benchmarks gpu

constraints: | $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
	pyproject.toml --output-file constraints.txt

.tools/bin/uv:
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv

$(BIN)/python: | $(UV)
	$(UV) venv --quiet --python $(PYTHON) $(VENV)

$(VENV)/.with-%: pyproject.toml constraints.txt | $(BIN)/python $(UV)
	$(INSTALL) --python $(VENV) --editable ".$(if $(filter base,$*),,[$*])"
	touch $@
