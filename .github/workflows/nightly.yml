name: Nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  crash:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version: 1.26.x
      # Histories take consecutive seeds, so each night starts well past the last. A failure prints its seed.
      - run: ci/crash -crash.states=1000000 -crash.seed=$((GITHUB_RUN_NUMBER * 1000000))

  fuzz:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version: 1.26.x
      - run: ci/fuzz 5m
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: failing-inputs
          path: wal/internal/format/testdata/fuzz

  newest-raft:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version: 1.26.x
      - run: ci/raft latest

  wine:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version: 1.26.x
      - run: ci/install
      - run: ci/wine

  benchmarks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version: 1.26.x
      - run: ci/install
      - run: bench/run -targets -out "$RUNNER_TEMP/results"
      - uses: actions/upload-artifact@v4
        with:
          name: benchmarks
          path: ${{ runner.temp }}/results
