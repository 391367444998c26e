BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# More than two cores can run at once, because many tests wait for servers.
PARALLEL := --numprocesses 4 --dist worksteal
# With this set, each of the many processes that tests start would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-nats test-postgres test-lowest chaos bench gate lint format schemas programs clean

demo: .venv/installed
	@$(BIN)/python examples/unique_emails/demo.py

test: lint programs .tools/lowest-core/installed
	$(BIN)/pytest $(PARALLEL)
	@$(MAKE) --no-print-directory test-nats
	.tools/lowest-core/bin/pytest --numprocesses 2 $(LOWEST_CORE_TESTS)

# Again, on a nats-server as recent as that of deploy/. The other tests take the system's own.
NATS_TESTS := 'tests/deploy/test_deploy.py::test_the_containers_verify_a_case_with_only_what_they_mount[compose]' \
	tests/fleet/test_access.py tests/referee/test_replica.py tests/bus/test_connection.py
test-nats: programs .venv/installed-dev
	@if [ -x .tools/recent/nats-server ]; then \
		.tools/recent/nats-server --version && \
		NATS_SERVER="$(CURDIR)/.tools/recent/nats-server" $(BIN)/pytest $(PARALLEL) $(NATS_TESTS); \
	else \
		echo "SKIPPED the tests on a recent nats-server: there is no .tools/recent/nats-server."; \
	fi

# The migration gate again, on the newest PostgreSQL. The other tests take the system's own.
test-postgres: programs .venv/installed-dev
	@sh scripts/install-programs postgres
	PATH="$(CURDIR)/.tools/postgres/bin:$$PATH" $(BIN)/pytest $(PARALLEL) tests/postgres

# On the lowest versions that pyproject.toml allows. `make test` runs a few of them, with no extra installed.
LOWEST_CORE_TESTS := tests/cli/test_run.py tests/fleet/test_up.py \
	tests/referee/test_replica.py::test_foreign_messages_in_the_stream_are_passed_over
# Three need packages that are not installed there, and msgspec's versions order a schema's keys differently.
LOWEST_TESTS := --ignore tests/replay/test_outside.py --ignore tests/integrations/test_langgraph.py \
	--ignore tests/insight/test_tables_readers.py \
	--deselect tests/schemas/test_schemas.py::test_the_generated_files_have_not_drifted
test-lowest: programs .tools/lowest-all/installed
	.tools/lowest-all/bin/pytest $(PARALLEL) $(LOWEST_TESTS)

chaos: programs .venv/installed-dev
	$(BIN)/python -m tests.chaos $(ARGS)

bench: .venv/installed-dev
	@sh scripts/install-programs bench
	@$(BIN)/python -m benchmarks.speed $(ARGS)

# This repository's own gate, as in: make gate RANGE=main..my-branch
RANGE := HEAD~1..HEAD
gate: .venv/installed-dev programs
	PATH="$(CURDIR)/$(BIN):$$PATH:$(CURDIR)/.tools/bin" $(BIN)/blackboard run "Gate $(RANGE)" --git $(RANGE) --once

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports --no-logo

format: .venv/installed-dev
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

schemas: .venv/installed-dev
	$(BIN)/python -m scripts.write_schemas

programs:
	@sh scripts/install-programs

clean:
	rm -rf .venv .tools .demo .bench examples/js_verifier/node_modules

$(BIN)/pip:
	@sh scripts/make-venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --no-compile --editable '.[dev]'
	@$(BIN)/python -m compileall -qq -j0 .venv/lib || true  # as pip would, but on every core
	@touch $@ .venv/installed

# Not the extra `dev`: sigstore and import-linter need newer versions than the floors.
LOWEST_core := .
LOWEST_all := '.[http,json-schema,llm,mcp,postgres,ui]' build hatchling hypothesis opentelemetry-sdk playwright pyyaml ruff
.tools/lowest-%/installed: scripts/lowest_pins.py .venv/installed-dev
	@rm -rf $(@D) && PYTHON=$(BIN)/python sh scripts/make-venv $(@D)
	@$(BIN)/python $< >$(@D)/constraints.txt
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --constraint $(@D)/constraints.txt \
		--editable $(LOWEST_$*) pytest pytest-asyncio pytest-timeout pytest-xdist
	@touch $@
