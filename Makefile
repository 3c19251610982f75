# Every target sets up what it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= tf,jax,torch,plot,logs
COMMA := ,
BESIDE := $(filter jax torch,$(subst $(COMMA), ,$(EXTRAS)))
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet

.PHONY: demo test bench fuzz docs lint format

demo: $(VENV)/.demo
	$(BIN)/lingsched show configs/transformer_base.yaml
	$(BIN)/lingsched check configs/transformer_base.yaml

test: lint
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

# LINGVO=path/to/python adds Lingvo to the comparison.
bench: $(VENV)/.test $(VENV)/.timm
	$(BIN)/python -m benchmarks $(if $(LINGVO),--lingvo $(LINGVO))

fuzz: $(VENV)/.test
	$(BIN)/python -m tests.fuzz

docs: $(VENV)/.test
	$(BIN)/python -m docs.generate
	$(BIN)/$$(grep '^lingsched plot' README.md)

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
	$(INSTALL) -e '.[$(EXTRAS:%=%$(COMMA))$(BESIDE:%=test-%$(COMMA))test,lint]' \
		$(if $(findstring torch,$(EXTRAS)),torch==2.13.0)
	touch $@

# The benchmarks load only timm's optimizers. The rest needs torchvision, which would bring a torch
# of its own choice.
$(VENV)/.timm: | $(BIN)/python
	$(INSTALL) --no-deps timm==1.0.32
	touch $@
