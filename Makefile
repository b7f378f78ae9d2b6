# Each target sets up what it needs, inside the checkout: uv in .tools/, the rest in .venv/.
PYTHON ?= python3
UV_VERSION := 0.13.15

UV := .tools/bin/uv
BIN := .venv/bin
PINS := .ci/constraints.txt
PROJECTS := pyproject.toml $(sort $(wildcard $(addsuffix /*/pyproject.toml,adapters sandboxes plugins)))
PACKAGES := $(dir $(PROJECTS))
SOURCES := $(dir $(wildcard $(addsuffix niceeval_*/__init__.py,$(PACKAGES))))
LIST_GROUPS := import tomllib; \
	print(*(f"--group={name}" for name in tomllib.load(open("pyproject.toml", "rb"))["dependency-groups"]))

HAS_UV := .tools/uv-$(UV_VERSION)
# Named by content, because a file's date misses a package that was moved or a branch that is older.
INSTALLED := .venv/installed-$(firstword $(shell (echo $(PROJECTS); cat $(PROJECTS) $(wildcard $(PINS))) | cksum))

# One more than there are cores, since many tests wait for a process.
WORKERS ?= $(shell $(PYTHON) -c 'import os; print(min(8, os.cpu_count() + 1))')
PYTEST = $(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal
SUPPORT := PYTHONPATH=tests $(BIN)/python -m support
ON_PYTHONS := test-on-3.11 test-on-3.12 test-on-3.13
COVERAGE := $(CURDIR)/build/coverage

.PHONY: help demo test test-all test-slow test-slow-here test-matrices test-ray $(ON_PYTHONS)
.PHONY: environments coverage lint docs packages bounds live bench setup pins

help:
	@echo "make demo      grade the real Claude Code against a scripted model: no key, no cost"
	@echo "make test      run the quick tests; ARGS='-k name' goes to pytest"
	@echo "make test-all  run the slow ones too: other Pythons, packaging, Ray, the browser, and the matrices that CI leaves out"
	@echo "make coverage  check that the quick tests run 95% of the core's lines that all tests run"
	@echo "make lint      run ruff, mypy and import-linter"
	@echo "make docs      build the manual as a site, in build/site/"
	@echo "make packages  install each wheel beside the core alone, and use it"
	@echo "make bounds    test at the lower bounds of dependencies, and on every Python"
	@echo "make live      test against a real model: a small one in llama.cpp, or the one at LIVE_URL"
	@echo "make bench     measure niceeval beside its peers; ARGS=W1, workspace, reading, gateway, soak or limits picks one"
	@echo "make setup     only make .venv/"
	@echo "make pins      move $(PINS) to the newest versions"

demo: $(INSTALLED)
	@$(BIN)/python docs/examples/bugfix/demo.py

test: $(INSTALLED)
	$(PYTEST) -m "not slow" $(ARGS)

test-all: $(INSTALLED)
ifdef ARGS
	$(PYTEST) $(ARGS)
else
	@$(MAKE) --no-print-directory test
	@$(MAKE) --no-print-directory test-slow
	@$(MAKE) --no-print-directory test-matrices
endif

# Ray and each other Python need a pytest of their own. One after another, they run beside the rest.
test-slow: environments
	@$(MAKE) --no-print-directory --jobs 2 test-slow-here test-ray $(ON_PYTHONS)

test-slow-here:
	$(PYTEST) -m "slow and not matrix"

test-matrices: environments
	$(PYTEST) -m matrix

test-ray: $(INSTALLED)
	$(BIN)/pytest --quiet tests/sandboxes/ray/on_cluster.py $(ARGS)

# For the version that .venv/ has, this does nothing.
$(ON_PYTHONS): test-on-%: $(INSTALLED)
	$(SUPPORT).on_python $* --quiet $(ARGS)

environments: $(INSTALLED)
	$(SUPPORT).environments

# coverage.py starts in each Python that has these variables, and the tests hand them on.
measured = COVERAGE_PROCESS_START=$(CURDIR)/pyproject.toml COVERAGE_FILE=$(COVERAGE)/$(1) \
	$(MAKE) --no-print-directory $(1) && $(BIN)/coverage combine --quiet --data-file=$(COVERAGE)/$(1)

coverage: environments
	@rm -rf $(COVERAGE) && mkdir -p $(COVERAGE)
	@$(call measured,test)
	@$(call measured,test-slow)
	@$(BIN)/python .ci/tier-coverage $(COVERAGE)/test $(COVERAGE)/test-slow

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict $(SOURCES)
	$(BIN)/lint-imports

# It reads the source without importing it, so it has a small environment of its own.
docs: $(HAS_UV)
	@test -x .tools/docs/bin/python || $(UV) venv --quiet --clear --no-project \
		--python "$$($(PYTHON) -c 'import sys; print(sys.executable)')" .tools/docs
	@$(UV) pip install --quiet --python .tools/docs/bin/python --constraints $(PINS) --group docs
	NO_MKDOCS_2_WARNING=1 .tools/docs/bin/mkdocs build --config-file .mkdocs.yml

packages: $(INSTALLED)
	$(BIN)/pytest tests/end_to_end/installed_alone.py $(ARGS)

bounds: $(INSTALLED)
	$(BIN)/pytest tests/end_to_end/at_the_bounds.py $(ARGS)

live: $(INSTALLED)
	$(BIN)/pytest --verbose --tb=short tests/live/against_a_model.py $(ARGS)

# With no ARGS, these four. A first word that names a script picks it; other words are for run.py.
BENCHMARKS := run workspace reading gateway
CHOSEN := $(if $(ARGS),$(or $(filter $(BENCHMARKS) soak limits,$(firstword $(ARGS))),run),$(BENCHMARKS))

bench: $(INSTALLED)
	@$(foreach name,$(CHOSEN),$(BIN)/python tests/benchmarks/$(name).py $(filter-out $(name),$(ARGS)) &&) :

setup: $(INSTALLED)

# hatchling builds the packages, and needs editables for an editable one.
pins: $(HAS_UV)
	printf '%s\n' hatchling editables $(PACKAGES:%='-e %') | $(UV) pip compile - --quiet --upgrade \
		$$($(PYTHON) -c '$(LIST_GROUPS)') --python $(PYTHON) --python-version 3.11 --universal \
		--no-header --no-annotate > .tools/pins.txt
	(echo '# Written by `make pins`.'; grep '^[a-z0-9][a-z0-9._-]*==' .tools/pins.txt) > $(PINS)

$(HAS_UV):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "niceeval needs Python 3.11 or later, and $(PYTHON) is: $$($(PYTHON) -V 2>&1)"; \
		echo "  fix: install a newer one and name it, as in: make $(MAKECMDGOALS) PYTHON=python3.12"; \
		exit 1; } >&2
	@echo "Installing uv $(UV_VERSION) in .tools/"
	@# Debian and Ubuntu ship venv and pip as two packages apart from Python; either will do.
	@if $(PYTHON) -m venv .tools >/dev/null 2>&1; then \
		.tools/bin/python -m pip install --quiet --disable-pip-version-check uv==$(UV_VERSION); \
	elif $(PYTHON) -m pip --version >/dev/null 2>&1; then \
		rm -rf .tools && $(PYTHON) -m pip install --quiet --target .tools uv==$(UV_VERSION); \
	else \
		echo "$(PYTHON) has neither venv nor pip" >&2; \
		echo "  fix: install one; on Debian and Ubuntu: apt install python3-venv" >&2; exit 1; \
	fi
	@rm -f .tools/uv-* && touch $@

$(INSTALLED): | $(HAS_UV)
	@echo "Installing niceeval and its dependencies in .venv/"
	@test -x $(BIN)/python || $(UV) venv --quiet --clear --no-project \
		--python "$$($(PYTHON) -c 'import sys; print(sys.executable)')" .venv
	@$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode \
		--constraints $(PINS) --build-constraints $(PINS) \
		$(addprefix --editable ,$(PACKAGES)) --group=test --group=lint --group=agents
	@$(BIN)/python -m compileall -q $(SOURCES)
	@rm -f .venv/installed-* && touch $@
