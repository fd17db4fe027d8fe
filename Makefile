# Each target sets up what it needs in .venv, from the pinned versions in requirements/.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# The pins are complete. Without --no-deps, a pip before 23.3 takes a dependency with an extra for an unpinned one.
PINNED := --no-deps --require-hashes --requirement
# The package is built by the pinned setuptools, so this step downloads nothing.
EDITABLE := --no-index --no-build-isolation --editable .
PIN := uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate --generate-hashes \
	setup.cfg requirements/build.in
# For packages of others that run inside the tests' own process, which must see none of the developer's variables.
ISOLATED := tools/loopback-only env -i PATH="$$PATH"
ARGS ?=
# The OCI SDK is too large to compile at install, so the few modules in use are cached on first import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow test-install test-upgrade test-systemd chaos chaos-short lint docs test-clients console-picture test-agents test-live fuzz bench bench-guard bench-quota bench-batch bench-cache bench-usage bench-loads pins clean

run: $(VENV)/.run
	@$(BIN)/oci-proxy demo --unless-configured $(ARGS)

test: $(VENV)/.dev
	$(BIN)/python -m pytest -q -rfEs -n auto --maxprocesses 4 --dist worksteal -m "not slow" $(ARGS)

test-slow: $(VENV)/.dev
	$(BIN)/python -m pytest -q -rfEs -n 2 -m slow $(ARGS)

# Installs the wheel and a git URL into new environments, and runs every command there. Needs git and a package index.
test-install: $(VENV)/.dev
	$(BIN)/python -m pytest -q -rfEs -n 3 --dist loadgroup tests/install/test_*.py $(ARGS)

# Installs the released commit in .venv-released, and opens the state that it writes. Needs Redis or Valkey.
test-upgrade: $(VENV)/.dev
	$(BIN)/python -m benchmarks.released
	$(BIN)/python -m pytest -q tests/release/test_upgrade.py $(ARGS)

# Boots a small Debian system in QEMU and runs the shipped units in it. Needs root on Debian, mmdebstrap and QEMU.
test-systemd: $(VENV)/.run
	nice $(BIN)/python -m tests.systemd.boot

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites the settings' schema and the manual's generated tables.
docs: $(VENV)/.dev
	$(BIN)/python -m tools.docs

# Real client libraries and a real sign-on provider, in an environment of their own. Needs Node.js.
test-clients: .venv-clients/.installed tests/clients/node_modules/.installed tests/clients/mcp/node_modules/.installed
	$(ISOLATED) .venv-clients/bin/python -m pytest -q -rfEs -n 2 tests/clients/test_*.py \
		tests/clients/console/test_*.py $(ARGS)

# Renews docs/console.png. With ARGS=FOLDER it saves every page there instead. Needs Chromium.
console-picture: .venv-clients/.installed
	$(ISOLATED) .venv-clients/bin/python -m tests.clients.console.picture $(ARGS)

# Real Codex and Claude Code. Needs Node.js.
test-agents: $(VENV)/.dev tests/agents/node_modules/.installed
	tools/loopback-only $(BIN)/python -m pytest -q -rs -n 2 tests/agents/test_*.py $(ARGS)

test-live: $(VENV)/.dev
	$(BIN)/python -m pytest -rfEs tests/live/test_smoke.py $(ARGS)

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks.overhead $(ARGS)

bench-guard: $(VENV)/.dev
	$(BIN)/python -m benchmarks.overhead --check --workloads guard \
		--subjects thread,released-thread,asyncio,released-asyncio $(ARGS)

bench-loads: $(VENV)/.dev
	$(BIN)/python -m benchmarks.loads $(ARGS)

bench-cache: $(VENV)/.dev
	$(BIN)/python -m benchmarks.cache $(ARGS)

bench-usage: $(VENV)/.dev
	$(BIN)/python -m benchmarks.usage $(ARGS)

bench-batch: $(VENV)/.dev
	$(BIN)/python -m benchmarks.batch $(ARGS)

bench-quota: $(VENV)/.dev
	$(BIN)/python -m benchmarks.quota --install-only $(ARGS)
	tools/loopback-only $(BIN)/python -m benchmarks.quota $(ARGS)

fuzz: $(VENV)/.dev
	@$(INSTALL) atheris==3.0.0
	$(BIN)/python -m tests.fuzz.run $(ARGS)

chaos: $(VENV)/.dev
	$(BIN)/python -m benchmarks.chaos $(ARGS)

chaos-short: $(VENV)/.dev
	$(BIN)/python -m benchmarks.chaos --short $(ARGS)

# Needs uv.
pins:
	$(PIN) -o requirements/run.txt
	$(PIN) --all-extras --constraint requirements/run.txt -o requirements/dev.txt
	$(PIN) requirements/clients.in -o requirements/clients.txt
	@# An extra's file holds only what it adds to run.txt.
	for extra in otel s3 sso tokens valkey; do \
		$(PIN) --extra $$extra --constraint requirements/dev.txt -o requirements/$$extra.txt \
			$$(sed -n 's/^\(.*\)==.*/--no-emit-package \1/p' requirements/run.txt) || exit; \
	done

clean:
	rm -rf $(VENV) .venv-* .systemd-cache build dist *.egg-info

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run $(VENV)/.dev: $(VENV)/.%: requirements/%.txt setup.cfg | $(BIN)/python
	@echo "Installing requirements/$*.txt into $(VENV); this takes a minute, once."
	@$(INSTALL) --no-compile $(PINNED) $<
	@$(INSTALL) $(EDITABLE)
	@touch $@

.venv-clients/.installed: requirements/clients.txt setup.cfg
	test -x .venv-clients/bin/python || $(PYTHON) -m venv .venv-clients
	.venv-clients/bin/python -m pip install --quiet --disable-pip-version-check $(PINNED) $<
	.venv-clients/bin/python -m pip install --quiet --disable-pip-version-check $(EDITABLE)
	@touch $@

%/node_modules/.installed: %/package.json
	cd $* && npm install --no-package-lock --ignore-scripts --no-audit --no-fund --loglevel error
	@touch $@
