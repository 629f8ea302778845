name: Nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  checks:
    name: ${{ matrix.command }}
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        command:
          - ci/all nightly
          - ci/outside --all
          - ci/emulate --all
          - PMEMKIT_CUTS=20 ci/docker
          - PMEM_IS_PMEM_FORCE=1 go test -short -tags=libpmem ./wal
          - ci/test -tags=libpmem && ci/modules -tags=libpmem
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # ci/outside reads earlier commits
      - uses: actions/setup-go@v5
        with:
          go-version: 1.26.x
      - run: ci/install packages barman
      - run: ${{ matrix.command }}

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
    timeout-minutes: 120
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
          path: "**/testdata/fuzz"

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
      - run: ci/install wine
      - run: ci/wine

  benchmarks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version: 1.26.x
      - run: ci/install packages
      # The modelled volume needs root. The directory is made first so that the runner can remove it.
      - run: mkdir "$RUNNER_TEMP/results" && ci/as-root bench/run -main -out "$RUNNER_TEMP/results"
      - uses: actions/upload-artifact@v4
        with:
          name: benchmarks
          path: ${{ runner.temp }}/results
