FIGURE ?= triad-2
SCALE ?= quick
PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed
PEERS := $(patsubst benchmarks/peers/%.txt,.venv-peers/%/.installed,$(wildcard benchmarks/peers/*.txt))
# Their dependencies arch and labmaze need a compiler, and replaykit imports neither.
NO_DEPS := rliable dm_control

.PHONY: help install reproduce-figure figures test lint bench FORCE

help: ## Show these commands
	@sed -n 's/^\([a-z%-]*\):.*## /\1|/p' Makefile | awk -F'|' '{printf "make %-20s %s\n", $$1, $$2}'

install: $(INSTALLED) ## Set up .venv with the tested versions

reproduce-figure: $(INSTALLED) ## Train and draw FIGURE (triad-2) at SCALE (quick); ARGS adds flags
	$(BIN)/replaykit reproduce $(FIGURE) --scale $(SCALE) $(ARGS)

reproduce-figure-%: ## The same, with the figure in place of %
	@$(MAKE) --no-print-directory reproduce-figure FIGURE=$*

figures: $(INSTALLED) ## Redraw the figures and results/README.md from the CSVs; trains nothing
	$(BIN)/replaykit plot $(ARGS)

test: $(INSTALLED) .venv-peers/rliable/.installed ## Run the tests
	$(BIN)/pytest -n auto $(ARGS)

lint: $(INSTALLED) ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED) ## Time replaykit beside its peers; ARGS picks benchmarks by name
	-@$(MAKE) --no-print-directory --keep-going $(PEERS)
	$(BIN)/python -m benchmarks $(ARGS)

# $(call is_stale,DIRECTORY,VERSION) is non-empty unless the environment runs that Python version.
is_stale = $(if $(findstring Python $(2).,$(shell $(1)/bin/python --version 2> /dev/null)),,stale)
create_venv = python=$$(scripts/find-python $(2)) && "$$python" -m venv --clear $(1)

$(INSTALLED): pyproject.toml constraints.txt $(if $(call is_stale,.venv,$(PYTHON_VERSION)),FORCE)
	@$(if $(call is_stale,.venv,$(PYTHON_VERSION)),$(call create_venv,.venv,$(PYTHON_VERSION)))
	grep -v $(NO_DEPS:%=-e ^%==) constraints.txt > .venv/requirements.txt
	$(BIN)/pip install --requirement .venv/requirements.txt
	$(BIN)/pip install --no-deps --constraint constraints.txt $(NO_DEPS) --editable .
	@touch $@

# Each peer has its own environment, since their requirements conflict.
.venv-peers/cpprb/.installed: PYTHON_VERSION := 3.12
.venv-peers/%/.installed: benchmarks/peers/%.txt .python-version
	@$(call create_venv,$(@D),$(PYTHON_VERSION))
	ARCH_NO_BINARY=1 $(@D)/bin/pip install --quiet --requirement $<
	@touch $@
