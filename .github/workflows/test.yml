name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: ${{ matrix.suite || 'default' }} on ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, suite: "" }
          - { runner: ubuntu-24.04, suite: emulated }
          - { runner: ubuntu-24.04, suite: install }
          - { runner: ubuntu-24.04-arm, suite: rust }
    env:
      RUSTUP_TOOLCHAIN: "1.95"
      SUITE: ${{ matrix.suite }}
    steps:
      - uses: actions/checkout@v4
        with:
          # The install suite clones this checkout.
          fetch-depth: 0
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal -c clippy -c rustfmt -t aarch64-unknown-linux-gnu
      - run: scripts/test ${SUITE:+"$SUITE"}
