# Sourced by every script here: strict mode, the repository's root as the
# working directory, and what the scripts share.
# shellcheck shell=bash

set -euo pipefail
shopt -s inherit_errexit
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# ci/install puts Go tools here.
GOBIN=$(go env GOBIN)
export GOBIN=${GOBIN:-$(go env GOPATH | cut -d: -f1)/bin}
PATH=$GOBIN:$PATH

# Tests and examples set this themselves where they mean it.
unset PMEM_IS_PMEM_FORCE

# shellcheck disable=SC2034 # for the scripts
other_platforms=(linux/arm64 linux/386 linux/riscv64 darwin/arm64 freebsd/amd64 windows/amd64)

die() {
	echo "$0: $*" >&2
	exit 1
}

# step COMMAND... runs a program and prints how long it took.
step() {
	local start=$SECONDS status=0
	echo "--- $*"
	"$@" || status=$?
	if ((status == 0)); then
		echo "--- ok in $((SECONDS - start))s: $*"
	else
		echo "--- FAILED in $((SECONDS - start))s: $*" >&2
	fi
	return "$status"
}

# in_each_module COMMAND... runs a step beside every go.mod, but for that of
# the directory $except, if set.
in_each_module() {
	local files file
	files=$(find . -name go.mod -not -path '*/testdata/*' -not -path './.*' -not -path "./${except:-}/go.mod" | sort)
	for file in $files; do
		step env -C "$(dirname "$file")" "$@"
	done
}

# make_scratch sets $scratch to a directory that goes when the script ends.
make_scratch() {
	scratch=$(mktemp -d)
	trap 'rm -rf "$scratch"' EXIT
}
