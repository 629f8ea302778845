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
# The packages that the libpmem tag changes, and those that test a back end directly.
# shellcheck disable=SC2034 # for the scripts
backend_packages=(. ./libpmem ./raw ./pmemtest ./internal/testkit/backendtest ./internal/sys/mapping)
# These take about half of the CPU time of wal's short tests, and are about the log's logic, which neither the back
# end nor the CPU changes. Passes that differ only in those leave them to the nightly workflow.
# shellcheck disable=SC2034 # for the scripts
long_log_tests='TestBackupsRestoresAndRepairs|TestPurgeBesideWritersAndReaders|TestPurgeLeavesNoDroppedByte|TestGaps'
long_log_tests+='|TestAnEarlierLossIsHealed|TestBackupBesideAppendsAndTruncations|TestFlippedByte|TestMishaps'
long_log_tests+='|TestCreationStoppedAtEachSystemCall|TestSalvageLosesNothingToAFailedCall'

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

# run_tests 'PATTERN|...' ARGUMENT... runs go test on the tests that match. Since go test is content
# with no match, or a skip, this requires a pass for each pattern, and no skipped test.
run_tests() (
	make_scratch
	step go test "${@:2}" -count=1 -v -vet=off -run="$1" | tee "$scratch/log"
	! grep '^--- SKIP' "$scratch/log" || die "a test was skipped"
	IFS='|' read -ra patterns <<<"$1"
	for pattern in "${patterns[@]}"; do
		awk -v pattern="$pattern" '/^--- PASS: / && $3 ~ pattern { found = 1 } END { exit !found }' "$scratch/log" ||
			die "no test matches $pattern"
	done
)

# find_modules sets $modules to the directory of each module but the root.
find_modules() {
	local files
	files=$(find . -mindepth 2 -name go.mod -not -path '*/testdata/*' -not -path './.*' -printf '%P\n' | sort)
	[[ -n $files ]] || die "found no nested module"
	# shellcheck disable=SC2034 # for the scripts
	mapfile -t modules <<<"${files//\/go.mod/}"
}

# make_scratch sets $scratch to a directory that goes when the script ends.
make_scratch() {
	scratch=$(mktemp -d)
	trap 'rm -rf "$scratch"' EXIT
}
