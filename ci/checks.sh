# Sourced, after lib.sh, by the scripts that run many checks and go on after one fails.
# shellcheck shell=bash disable=SC2154 # make_scratch sets $scratch

# A test that lacks something fails, and does not skip.
export CI=true

# Each word names a script here. The GitHub workflows have a job for each group.
declare -A groups=(
	[static]='imports needs-cgo cross-types lint'
	[root]='test'
	[modules]='modules libpmem race emulate'
	[crashes]='docker crash full-disk fuzz cross-tag'
	[users]='examples raft pins compat compose outside'
	[nightly]='cross-vet barman benchmarks bench'
)

make_scratch

# check NAME COMMAND... runs a step, and adds a line to the summary.
check() {
	local name=$1 verdict=ok TIMEFORMAT='%R %U %S' LC_NUMERIC=C
	local -x PMEMKIT_CPU_FILE=$scratch/$name.cpu
	: >"$PMEMKIT_CPU_FILE"
	{ time step "${@:2}" 2>&3 || verdict=FAILED; } 3>&2 2>"$scratch/$name.time"
	# Of the first line, the first figure is the wall time. All else is CPU time.
	awk -v name="$name" -v verdict="$verdict" 'NR == 1 { wall = $1; $1 = 0 } { cpu += $1 + $2 + $3 }
		END { printf "%-12s %5.0f %5.0f  %s\n", name, wall, cpu, verdict }' \
		"$scratch/$name.time" "$PMEMKIT_CPU_FILE" >>"$scratch/summary"
}

# in_background COMMAND... starts a command or function on the CPU time that the others leave idle.
in_background() {
	{
		renice -n 19 -p "$BASHPID" >/dev/null
		"$@"
	} >"$scratch/background" 2>&1 &
	background_job=$!
}

# finish_background waits for that, and prints its output.
finish_background() {
	local status=0
	wait "$background_job" || status=$?
	cat "$scratch/background"
	return "$status"
}

# run_groups GROUP... runs their checks in order.
run_groups() {
	local group name
	for group; do
		for name in ${groups[$group]}; do
			check "$name" "ci/$name"
		done
	done
}

# run_beside_static GROUP... also runs the static checks, which never wait and so can fill the others' pauses.
run_beside_static() {
	in_background run_groups static
	run_groups "$@"
	finish_background
}

# summarize prints each check's seconds, and fails if any check did.
summarize() {
	printf '\n%-12s %5s %5s\n' seconds wall CPU
	awk -v wall="$SECONDS" '{ print; cpu += $3 } END { printf "%-12s %5d %5d\n", "total", wall, cpu }' "$scratch/summary"
	! grep -q FAILED "$scratch/summary"
}
