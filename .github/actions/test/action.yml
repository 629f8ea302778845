name: Test on an emulated NVDIMM
description: Runs a Go module's tests on an NVDIMM that QEMU emulates. Needs Linux, Docker and Go.

inputs:
  directory:
    description: The module's directory.
    default: .
  args:
    description: The arguments of docker/test. Quotes group words, and nothing is expanded.
    default: ./...
  base:
    description: An amd64 Debian image with Go, in place of the official one.
    default: ""

runs:
  using: composite
  steps:
    - run: '"$GITHUB_ACTION_PATH/run"'
      shell: bash
      env:
        INPUT_DIRECTORY: ${{ inputs.directory }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_BASE: ${{ inputs.base }}
