name: CI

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
  checks:
    name: ${{ matrix.group }}
    runs-on: ubuntu-24.04
    timeout-minutes: 25
    strategy:
      fail-fast: false
      matrix:
        group: [static, root, modules, crashes, users] # as in ci/checks.sh
        include:
          - { group: static, tool: linter }
          - { group: users, tool: apidiff }
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # ci/outside, ci/pins and ci/compat read earlier commits
      - uses: actions/setup-go@v5
        with:
          go-version: 1.26.x
          cache-dependency-path: "**/go.sum"
      - run: ci/install packages ${{ matrix.tool }}
      - run: ci/all ${{ matrix.group }}

  oldest-go:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      # With nothing else installed, tests that need a tool skip.
      - run: CI=false go test ./...

  native:
    name: ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 25
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04-arm, macos-15, windows-2025]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version: 1.26.x
      # Tests that need one of Linux's tools skip.
      - run: CI=false go test ./...
        shell: bash
