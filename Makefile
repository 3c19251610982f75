# Every target sets up what it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= tf,jax,torch,plot,logs,forecast
# To test other releases, as in PINS='jax==0.5.3 optax==0.2.4'.
PINS ?=
TORCH ?= 2.13.0
DEEPSPEED ?= 0.20.3
COMMA := ,
BESIDE := $(filter jax torch,$(subst $(COMMA), ,$(EXTRAS)))
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet
# Lingvo needs Python 3.10 and an older TensorFlow, so it has an environment of its own.
LINGVO_VENV ?= .venv-lingvo
LINGVO_PYTHON ?= $(shell .ci/find-python 3.10)

# The tests start hundreds of interpreters, and without bytecode each would compile the package.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-lingvo quick pytest bench fuzz docs generate lint format

demo: $(VENV)/.demo
	$(BIN)/lingsched show configs/transformer_base.yaml
	$(BIN)/lingsched check configs/transformer_base.yaml

test: lint docs pytest

# The import comes first, since the tests would skip themselves in a broken environment.
test-lingvo: $(LINGVO_VENV)/.lingvo
	TF_CPP_MIN_LOG_LEVEL=3 $(LINGVO_VENV)/bin/python -c 'import lingvo.core.base_model'
	$(LINGVO_VENV)/bin/python -m pytest -q tests/adapters/test_lingvo.py $(PYTEST_FLAGS)

# Its own environment has no framework, so each test that needs one skips itself.
quick:
	MYPY_CACHE_DIR=$(VENV)-quick/mypy $(MAKE) --no-print-directory --jobs 2 lint pytest \
		VENV=$(VENV)-quick EXTRAS=plot,logs,forecast PYTEST_FLAGS='-m "not slow"'

pytest: $(VENV)/.test $(if $(findstring torch,$(EXTRAS)),$(VENV)/.tools)
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal $(PYTEST_FLAGS)

# LINGVO=path/to/python adds Lingvo to the comparison, and LOSS_CURVES=folder the forecasts.
bench: $(VENV)/.test $(VENV)/.tools
	$(BIN)/python -m benchmarks $(if $(LINGVO),--lingvo $(LINGVO)) \
		$(if $(LOSS_CURVES),--loss-curves $(LOSS_CURVES))

fuzz: $(VENV)/.test
	$(BIN)/python -m tests.fuzz

# The site, in build/site. A broken link or reference fails it.
docs: $(VENV)/.test
	$(BIN)/python -m docs.site

# The tracked files that are made from the code: the page of schedules, and the pictures.
generate: $(VENV)/.test
	$(BIN)/python -m docs.generate
	$(BIN)/lingsched plot configs/llama2_7b.yaml configs/deepseek_v3.yaml --x tokens -o docs/plot.png
	$(BIN)/$$(grep '^lingsched forecast' docs/forecast.md | sed 's|-o |-o docs/|')

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(VENV)/.test
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/python
	$(INSTALL) -e '.[tf,jax]'
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/python
	$(INSTALL) -e '.[$(EXTRAS:%=%$(COMMA))$(BESIDE:%=test-%$(COMMA))test,lint,docs]' \
		$(if $(findstring torch,$(EXTRAS)),torch==$(TORCH)) $(PINS)
	touch $@

# What the tests and benchmarks compare with, of which they load only schedulers and optimizers.
# These stay off the path: timm needs torchvision, which would bring a torch of its own choice, and
# transformers, accelerate and Lightning behave differently once they can import DeepSpeed.
$(VENV)/.tools: Makefile | $(BIN)/python
	$(INSTALL) --no-deps --upgrade --target $(VENV)/tools deepspeed==$(DEEPSPEED) timm==1.0.32
	touch $@

# Lingvo imports pkg_resources, which newer setuptools lacks.
$(LINGVO_VENV)/.lingvo: pyproject.toml
	$(or $(LINGVO_PYTHON),$(error Lingvo needs Python 3.10. Install it, or set LINGVO_PYTHON)) \
		-m venv $(LINGVO_VENV)
	$(LINGVO_VENV)/bin/python -m pip install --quiet -e . lingvo==0.13.1 'setuptools<70' \
		hypothesis pytest
	touch $@
