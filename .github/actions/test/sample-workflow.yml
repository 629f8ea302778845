# Copy this to .github/workflows in your repository.
name: Emulated NVDIMM

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          path: module
      - uses: actions/checkout@v4
        with:
          repository: pmemkit/pmem # or wherever you keep your copy
          path: pmemkit
      - uses: actions/setup-go@v5
        with:
          go-version: 1.26.x
          cache-dependency-path: module/go.sum
      # Do the same for each adapter that you import.
      - run: go mod edit -replace=github.com/pmemkit/pmem=../pmemkit
        working-directory: module
      - uses: ./pmemkit/.github/actions/test
        with:
          directory: module
          args: -e CI -- -coverprofile=cover.out ./...
      - uses: actions/upload-artifact@v4
        with:
          name: coverage
          path: module/cover.out
