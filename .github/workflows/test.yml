name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - {python: "3.10", extras: "tf,jax,torch,plot,logs,forecast"}
          - {python: "3.13", extras: "tf,jax,torch,plot,logs,forecast"}
          - {python: "3.12", extras: tf}
          - {python: "3.12", extras: jax}
          - {python: "3.12", extras: ""}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make test EXTRAS=${{ matrix.extras }}

  # The minimum versions that pyproject.toml declares. They do not all install together.
  oldest:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        options:
          - EXTRAS=tf PINS='tensorflow==2.16.1 keras==3.10.0 numpy==1.24.0'
          - EXTRAS=jax BESIDE= PINS='jax==0.5.3 optax==0.2.4'  # Without Flax, which needs more.
          - >-
            EXTRAS=torch TORCH=2.6.0 DEEPSPEED=0.19.8
            PINS='transformers==4.57.1 lightning==2.5.0 accelerate==1.6.0'
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.10"
      # The pip that comes with Python 3.10 backtracks without end on these pins.
      - run: python -m venv --upgrade-deps .venv
      - run: make pytest ${{ matrix.options }} PYTEST_FLAGS='tests/adapters tests/backends'
