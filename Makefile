PYTHON ?= python3
TOX = .venv-tox/bin/tox
AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: demo test lint test-environment test-slow test-oldest test-all benchmark programs

demo: .venv-demo/installed
	.venv-demo/bin/ray-trackers demo

test:
	$(MAKE) --jobs 2 --no-print-directory lint test-environment
	$(TOX) run -e default --skip-pkg-install

lint: $(TOX)
	$(TOX) run -e lint

test-environment: $(TOX)
	$(TOX) run -e default --notest

test-slow: $(TOX) programs
	$(TOX) run -e default -- slow

test-oldest: $(TOX)
	$(TOX) run -e oldest

test-all: test test-slow test-oldest

# For example: make benchmark ARGS=--quick
benchmark: .venv-demo/installed
	.venv-demo/bin/python -m tests.support.loopback .venv-demo/bin/python -m benchmarks $(ARGS)

# The slow tests start a PostgreSQL server of their own, and open the report in a browser.
MISSING = \
	$(if $(shell command -v initdb)$(wildcard /usr/lib/postgresql/*/bin/initdb),,postgresql) \
	$(if $(shell command -v chromium || command -v chromium-browser),,chromium)

programs:
ifneq ($(strip $(MISSING)),)
	$(AS_ROOT) apt-get update --quiet
	$(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes $(MISSING)
endif

# Not .venv: tox writes a file of that name.
.venv-demo/installed: setup.cfg
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --editable '.[demo]'
	touch $@

$(TOX):
	$(PYTHON) -m venv .venv-tox
	.venv-tox/bin/pip install --quiet 'tox>=4.71'
