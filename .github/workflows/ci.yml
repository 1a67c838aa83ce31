name: CI

on:
  push:
    branches: [main]
  pull_request:

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        # Python 3.11 gets JAX 0.10.2, the oldest supported; the newest Python gets the newest JAX.
        python: ["3.11", "3.x"]
        float64: ["0", "1"]
    env:
      JAX_ENABLE_X64: ${{ matrix.float64 }}
      # The flax extra would hold JAX back.
      SLOW_EXTRAS: ${{ matrix.python == '3.11' && 'notebooks,flax' || 'notebooks' }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run lint test test-slow
