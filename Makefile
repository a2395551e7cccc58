# scripts/setup makes .venv, and puts uv in .tools when the machine has none.
export PATH := $(CURDIR)/.tools/bin:$(PATH)
BIN := .venv/bin

.PHONY: demo check test lint benchmarks

demo:
	@scripts/setup demo
	@$(BIN)/refuto judge examples/tip-calculator \
		examples/tip-calculator/submissions/honest examples/tip-calculator/submissions/hard-coded \
		--offline --report .refuto/reports/demo.html

check: lint
	$(BIN)/pytest --numprocesses auto -m "not slow"

test:
	@scripts/setup test
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint:
	@scripts/setup packages
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks:
	@scripts/setup test
	@for script in benchmarks/*.py; do echo "== $$script"; $(BIN)/python $$script || exit; done
