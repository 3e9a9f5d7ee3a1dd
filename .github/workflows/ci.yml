name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

env:
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  linux:
    runs-on: ubuntu-24.04
    container: rust:1.95.0-bookworm
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Install what .ci/run expects
        run: |
          apt-get update -qq
          apt-get install -y -qq python3-venv
          rustup component add clippy rustfmt
          git config --global --add safe.directory "$PWD"
      - run: .ci/run

  test:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo test --workspace --locked --no-fail-fast

  binaries:
    if: github.ref_type == 'tag' || github.event_name == 'workflow_dispatch'
    needs: [linux, test]
    strategy:
      fail-fast: false
      matrix:
        # The older Ubuntu gives a binary that runs on older C libraries.
        os: [ubuntu-22.04, ubuntu-22.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo install --locked --no-track --path crates/neap-cli --root neap
      - name: Run the toy
        run: test "$(neap/bin/neap run --device cpu 'Sort 42 7 19.')" = '7 19 42'
      # An archive keeps the binary executable, which an artifact alone would not.
      - name: Pack
        run: |
          cp README.md CHANGELOG.md LICENSE-APACHE LICENSE-MIT neap
          tar -czf "neap-$RUNNER_OS-$RUNNER_ARCH.tar.gz" neap
      - uses: actions/upload-artifact@v4
        with:
          name: neap-${{ runner.os }}-${{ runner.arch }}
          path: neap-*.tar.gz
          if-no-files-found: error
