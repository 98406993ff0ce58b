BIN := .venv/bin
export DAGSTER_DISABLE_TELEMETRY := 1
unexport PYTHONDONTWRITEBYTECODE  # the tests start hundreds of processes

.PHONY: demo ui test test-unit test-slow bench bench-counting lint docs pins

demo: .venv/ready
	$(BIN)/phytoset demo demo

ui: demo
	$(BIN)/phytoset ui -p demo

# One worker more than CI has cores, since the tests of schedules mostly wait.
test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder

test-unit: .venv/ready
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup tests/unit

test-slow: .venv/ready
	$(BIN)/pytest --capture=no $$(find tests -name 'slow_*.py')

BENCHMARKS ?= quality audit reading exports taxonomy votes splits commands scale plantclef
UNSEEN ?= ../shared/data/field

bench: .venv/ready
	set -e; for name in $(BENCHMARKS); do echo "== $$name"; $(BIN)/python benchmarks/$$name.py; done
	if [ -d $(UNSEEN) ]; then $(MAKE) bench-counting; fi

bench-counting: .venv/ready
	$(BIN)/phytoset build -p $(UNSEEN)/counting.yaml --store build/field --until release
	OMP_NUM_THREADS=1 $(BIN)/python benchmarks/counting.py speed $(UNSEEN)/unseen.csv --store build/field --out build/counting

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/ready
	$(BIN)/python -m phytoset.schema.dictionary > docs/data-dictionary.md

pins:
	$(BIN)/pip freeze --exclude-editable > constraints.txt

.venv/ready: pyproject.toml constraints.txt .python-version
	@$(BIN)/python -V 2> /dev/null | grep -qF " $$(cat .python-version)." || { \
		python=$$(PYTHON='$(PYTHON)' sh scripts/find-python.sh) && "$$python" -m venv --clear .venv; }
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
