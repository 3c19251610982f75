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
