PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
KERNELS := $(foreach pxd,$(shell find offloader -name '*.pxd'),$(pxd) $(pxd:.pxd=.py))
PYTEST := $(BIN)/pytest -n 4 --dist loadgroup
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check

.DEFAULT_GOAL := help
.PHONY: help setup lock servers up down demo lint test test-heavy test-unit test-lowest
.PHONY: test-pulsar-3 test-pulsar-5 test-production test-spark test-clients test-stack test-stores
.PHONY: test-engines soak bench check-deploy

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-15s %s\n", $$1, $$2 }' Makefile

setup: $(INSTALLED) ## Install offloader and the development tools in .venv

# pip comes first, since an older one cannot pin what packages are built with.
$(INSTALLED): export PYTHONWARNINGS := ignore:Editable installation
$(INSTALLED): requirements/dev.txt pyproject.toml setup.py $(KERNELS)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python $(PIP_INSTALL) --constraint $< pip
	$(BIN)/python $(PIP_INSTALL) --build-constraint $< --requirement $< --editable .
	@touch $@

# In an environment of its own, so that it works when the lock does not.
UV := build/uv/bin/uv
$(UV):
	$(PYTHON) -m venv build/uv
	build/uv/bin/python $(PIP_INSTALL) uv==0.14.0

COMPILE := $(UV) pip compile --quiet --universal --no-annotate --custom-compile-command 'make lock'
BUILD_REQUIREMENTS := $(PYTHON) -c 'import sys, tomllib; \
	print(*tomllib.load(sys.stdin.buffer)["build-system"]["requires"], sep="\n")' < pyproject.toml

lock: $(UV) ## Bring requirements/ in line with pyproject.toml. ARGS=--upgrade takes newer versions
	$(BUILD_REQUIREMENTS) | $(COMPILE) - pyproject.toml --all-extras --group dev \
		--python-version 3.11 --output-file requirements/dev.txt $(ARGS)
	$(BUILD_REQUIREMENTS) | $(COMPILE) - pyproject.toml --all-extras --resolution lowest-direct \
		--python-version 3.11 --upgrade --output-file requirements/lowest.txt
	$(COMPILE) requirements/localstack.in \
		--python-version 3.13 --output-file requirements/localstack.txt $(ARGS)

up: setup ## Start Pulsar, LocalStack and MinIO on loopback
	@$(BIN)/python -m localstack up

down: setup ## Stop them and delete their data
	@$(BIN)/python -m localstack down

demo: setup ## Offload a topic, read it back and query its table, on a local stack
	@$(BIN)/python -m localstack.demo

lint: setup ## Check style, types and the layers' imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installed before the tests, so that downloads do not count against a test's time limit.
servers: setup
	$(BIN)/python -m localstack install

test: setup ## Lint, then run the tests. ARGS='-k name' goes to pytest
	@$(MAKE) --no-print-directory --jobs 2 lint servers
	$(PYTEST) -m 'not heavy' $(ARGS)

test-heavy: servers ## Run the tests that need two brokers, an entry filter, Dask or a built wheel
	$(PYTEST) -m heavy $(ARGS)

test-unit: setup ## Run every test that needs no server
	$(BIN)/pytest -n auto --dist loadgroup --no-servers $(ARGS)

# Not editable, which would replace the kernels that `setup` has compiled.
test-lowest: $(UV) servers ## Run every test on Python 3.11, with each dependency at its lower bound
	$(UV) venv --quiet --clear --python 3.11 build/lowest
	$(UV) pip install --quiet --python build/lowest --reinstall-package pulsar-offloader \
		--build-constraint requirements/lowest.txt --requirement requirements/lowest.txt --group dev .
	build/lowest/bin/python -m localstack install
	build/lowest/bin/pytest -n 4 --dist loadgroup $(ARGS)
	build/lowest/bin/pytest tests/spark

test-pulsar-3: export PULSAR_VERSION := 3.0.7
test-pulsar-3: export OFFLOADER_TEST_STACK :=
test-pulsar-3: servers ## Run every test against Pulsar 3.0.7
	$(PYTEST) $(ARGS)

test-pulsar-5: export PULSAR_VERSION := 5.0.1
test-pulsar-5: export OFFLOADER_TEST_STACK :=
test-pulsar-5: servers ## Run every test against Pulsar 5.0.1
	$(PYTEST) $(ARGS)

test-production: servers ## Test on clusters with stock timers, geo-replication and dying servers
	$(BIN)/pytest tests/production -n 2 --dist loadgroup $(ARGS)

test-spark: servers ## Test the Spark source
	$(BIN)/pytest tests/spark $(ARGS)

test-stores: servers ## Test gs:// and az:// on their emulators, which it installs
	$(BIN)/python -m localstack install --emulators
	$(BIN)/pytest tests/store tests/iceberg/test_catalogs.py \
		-n 2 --dist loadgroup --emulators -m emulated $(ARGS)

test-clients: setup ## Test two gateways with Pulsar's and Kafka's clients, which it installs
	$(BIN)/python -m tests.clients -n 2 --dist loadgroup $(ARGS)

test-engines: setup ## Test Iceberg tables in Trino, Spark, DuckDB and a REST catalog, which it installs
	$(BIN)/python -m tests.engines $(ARGS)

test-stack: servers ## Test the local stack itself, and the tests' Java witness
	$(BIN)/pytest tests/localstack -n 2 --dist loadgroup $(ARGS)

soak: servers ## Kill runs, gateways, readers and brokers 1,000 times under faults. ARGS='--help' has more
	$(BIN)/pytest --quiet tests/soak
	$(BIN)/python -m tests.soak $(ARGS)

check-deploy: servers ## Check deploy/ with Helm, promtool and more, which it installs
	$(BIN)/pytest tests/deploy/check_deploy.py tests/deploy/check_helm.py tests/deploy/check_dashboard.py $(ARGS)

bench: setup ## Measure speed, size and memory. ARGS='--help' lists the sections
	@$(BIN)/python -m benchmarks $(ARGS)
