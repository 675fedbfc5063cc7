PYTHON ?= python3
TOX = .venv-tox/bin/tox
AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: demo test lint test-environment test-slow test-all benchmark postgresql chromium

demo: .venv-demo/installed
	.venv-demo/bin/ray-trackers demo

test:
	$(MAKE) --jobs 2 --no-print-directory lint test-environment
	$(TOX) run -e default --skip-pkg-install

lint: $(TOX)
	$(TOX) run -e lint

test-environment: $(TOX)
	$(TOX) run -e default --notest

test-slow: $(TOX) postgresql chromium
	$(TOX) run -e slow

test-all: $(TOX) postgresql chromium
	$(TOX) run -e lint,default,slow,oldest

# For example: make benchmark ARGS=--quick
benchmark: .venv-demo/installed
	.venv-demo/bin/python -m tests.support.loopback .venv-demo/bin/python -m benchmarks $(ARGS)

# The slow tests start a server of their own, from these programs.
postgresql:
ifeq ($(shell command -v initdb)$(wildcard /usr/lib/postgresql/*/bin/initdb),)
	$(AS_ROOT) apt-get update --quiet
	$(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes postgresql
endif

# They open the report in a browser.
chromium:
ifeq ($(shell command -v chromium || command -v chromium-browser),)
	$(AS_ROOT) apt-get update --quiet
	$(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes chromium
endif

# Not .venv: tox writes a file of that name.
.venv-demo/installed: setup.cfg
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --editable '.[demo]'
	touch $@

$(TOX):
	$(PYTHON) -m venv .venv-tox
	.venv-tox/bin/pip install --quiet 'tox>=4.21'
