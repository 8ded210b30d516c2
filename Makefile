# uv gets an environment of its own, so that python3 and make are all that a new machine needs.
UV := .tools/bin/uv
CORE := coin-toss fruit-box gaussian-parameters polynomial-regression

.PHONY: run test lint bench rates

run: $(UV)
	$(UV) run --no-dev answerkey lectures $(CORE)

test: $(UV)
	$(UV) run python -m pytest -q -n 2

lint: $(UV)
	$(UV) run ruff check .
	$(UV) run ruff format --check .
	$(UV) run mypy -p answerkey

bench: $(UV)
	$(UV) run --group bench python benchmarks/speed.py $(ROWS)

rates: $(UV)
	$(UV) run python benchmarks/verdicts.py

$(UV):
	python3 -m venv .tools
	.tools/bin/python -m pip install --quiet uv
