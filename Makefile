PYTHON ?= python3
TOX = .venv-tox/bin/tox

.PHONY: demo test test-slow test-all benchmark

demo: .venv-demo/installed
	.venv-demo/bin/ray-trackers demo

test: $(TOX)
	$(TOX) run

test-slow: $(TOX)
	$(TOX) run -e slow

test-all: $(TOX)
	$(TOX) run -e lint,default,slow,oldest,py310,py311,py312,py313

# For example: make benchmark ARGS=--quick
benchmark: .venv-demo/installed
	.venv-demo/bin/python -m tests.support.loopback .venv-demo/bin/python -m benchmarks $(ARGS)

# Not .venv: tox writes a file of that name.
.venv-demo/installed: setup.cfg
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --editable '.[demo]'
	touch $@

$(TOX):
	$(PYTHON) -m venv .venv-tox
	.venv-tox/bin/pip install --quiet 'tox>=4.21'
