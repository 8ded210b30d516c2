# uv gets an environment of its own, so that python3 and make are all that a new machine needs.
UV := .tools/bin/uv
CORE := coin-toss fruit-box gaussian-parameters polynomial-regression

.PHONY: run test test-slow lint bench rates sweep sabotage notebooks lowest optional

run: $(UV)
	$(UV) run --no-dev answerkey lectures $(CORE)

test: $(UV)
	$(UV) run python -m pytest -q -n 2 -m "not slow" --durations 5

test-slow: $(UV)
	$(UV) run python -m pytest -q -n 2 -m slow

lint: $(UV)
	$(UV) run ruff check .
	$(UV) run ruff format --check .
	$(UV) run mypy -p answerkey

bench: $(UV)
	$(UV) run --group bench python benchmarks/speed.py $(ROWS)

rates: $(UV)
	$(UV) run python benchmarks/verdicts.py
	$(UV) run python benchmarks/remedies.py

sweep: $(UV)
	$(UV) run python benchmarks/sweep.py $(SEEDS)
	$(UV) run python benchmarks/honesty.py
	$(UV) run python benchmarks/honesty.py 3 2 0
	$(UV) run python benchmarks/hierarchies.py $(or $(SEEDS),10000 300) ladder
	$(UV) run python benchmarks/hierarchies.py 11000 20 2
	$(UV) run python benchmarks/hierarchies.py 12000 6 3
	$(UV) run python benchmarks/loo_honesty.py
	$(UV) run python benchmarks/what_if_honesty.py
	$(UV) run python benchmarks/idioms.py $(or $(SEEDS),400000 300) 2

sabotage: $(UV)
	$(UV) run python benchmarks/sabotage.py
	$(UV) run python benchmarks/sampled_sabotage.py

notebooks: $(UV)
	ALL_NOTEBOOKS=1 $(UV) run python -m pytest -q -n 2 tests/reports/test_notebooks.py -k top_to_bottom

# Lectures, and the tests of reading and writing files, on the lowest versions that pyproject.toml allows.
# The first line proves that pymc-extras and Bambi can be installed beside them.
lowest: $(UV)
	printf '.\npymc-extras>=0.15.1\nbambi\n' | $(UV) pip compile --quiet - >/dev/null
	$(UV) venv --quiet --clear .lowest
	$(UV) pip install --quiet --no-compile-bytecode --python .lowest --resolution lowest-direct ".[dask]"
	$(UV) pip install --quiet --no-compile-bytecode --python .lowest pytest
	.lowest/bin/answerkey lectures fruit-box polynomial-regression --out .lowest/out
	.lowest/bin/python -m pytest -q tests/frontend/test_tables.py tests/frontend/test_files.py

# The fitting methods that need a package of their own. Those hold PyMC back, so they get their own environment.
optional: $(UV)
	$(UV) venv --quiet --clear .optional
	$(UV) pip install --quiet --no-compile-bytecode --python .optional . numpyro "blackjax<1.6" "pymc-extras>=0.15" pytest
	.optional/bin/python -m pytest -q tests/optional

$(UV):
	python3 -m venv .tools
	.tools/bin/python -m pip install --quiet uv
