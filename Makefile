PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
MAVEN := mvn --batch-mode --no-transfer-progress --file stack/plugins/pom.xml

.PHONY: demo test test-quick test-java test-slow test-compose test-cluster test-snowflake bench lint format-java docs lock

demo: $(INSTALLED)
	$(BIN)/cdcctl up --runtime local
	$(BIN)/cdcctl load --rate 20 --duration 5
	$(BIN)/cdcctl wait
	$(BIN)/cdcctl query "FROM streams.order_revenue_by_category ORDER BY window_start, category"
	@echo "The demo is still running. Try '$(BIN)/cdcctl status'; '$(BIN)/cdcctl destroy' removes it."

test: $(INSTALLED)
	$(BIN)/pytest

test-quick: $(INSTALLED)
	$(BIN)/pytest -m 'not slow and not services'

test-java:
	$(MAVEN) test

test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow

test-snowflake: $(INSTALLED)
	@test -n "$(CONNECTION)" || { echo "Name an administrator's connection: make $@ CONNECTION=admin"; exit 2; }
	TEST_SNOWFLAKE_CONNECTION="$(CONNECTION)" $(BIN)/pytest -m '' tests/e2e/snowflake

test-compose: $(INSTALLED)
	$(BIN)/python -m tests.runtimes.compose.containers.engine $(BIN)/pytest tests/runtimes/compose/containers

test-cluster: $(INSTALLED)
	$(BIN)/pytest tests/runtimes/external/clusters

bench: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	$(BIN)/python -m bench $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format-java:
	$(MAVEN) spotless:apply

docs: $(INSTALLED)
	$(BIN)/python docs/generate.py

lock: $(INSTALLED)
	$(BIN)/python stack/relock.py

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
