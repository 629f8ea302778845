# The QEMU side of run. Booting Linux under emulation is slow, so each shape of
# machine boots once, as far as init's wait for a job, and runs resume from there.
# shellcheck shell=bash disable=SC2154 # run sets the options

machine_job=''

# add_port NUMBER FILE appends what the guest writes to /dev/vport0pNUMBER to FILE.
add_port() {
	qemu+=(-chardev "file,id=port$1,append=on,path=${2//,/,,}" -device "virtserialport,nr=$1,chardev=port$1")
}

# The host's page cache outlives QEMU, so flushing it would only cost time.
add_drive() {
	qemu+=(-drive "if=virtio,format=raw,cache=unsafe,file=${1//,/,,}")
}

# describe_machine RUN_DIR STATE_DIR TERMINAL sets $qemu.
describe_machine() {
	local machine=q35,nvdimm=on,sata=off,smbus=off,i8042=off,vmport=off,smm=off
	if $eadr; then machine+=,nvdimm-persistence=cpu; fi
	qemu=(qemu-system-x86_64 -accel tcg -machine "$machine" -cpu "$cpu" -smp 2 -m '1G,slots=1,maxmem=18G'
		-nodefaults -no-user-config -nic none -display none -no-reboot
		-global migration.store-global-state=off -monitor "pipe:$1/monitor" -serial "file:$1/console"
		-chardev "$3,id=terminal" -serial chardev:terminal
		-device 'virtio-serial-pci,max_ports=4,ioeventfd=off' -device virtio-rng-pci)
	add_port 1 "$1/output"
	add_port 2 "$1/status"
	add_port 3 "$2/formatted"
	add_drive "$1/job.img"
	if $disk; then add_drive "$2/disk.img"; fi
	if [[ $pmem != none ]]; then
		qemu+=(-object "memory-backend-file,id=nv,share=on,align=2M,size=$(stat -c %s "$2/pmem.img"),mem-path=${2//,/,,}/pmem.img"
			-device 'nvdimm,memdev=nv')
	fi
}

# start_machine RUN_DIR SECONDS FLAG... starts $qemu, which cannot outlive this script.
start_machine() {
	local tied=(setpriv --pdeathsig KILL)
	mkfifo "$1/monitor.in"
	touch "$1/monitor.out" "$1/console" "$1/errors"
	exec {monitor}<>"$1/monitor.in"
	"${tied[@]}" timeout --foreground --kill-after=2 "$2" "${tied[@]}" "${qemu[@]}" "${@:3}" <&0 2>"$1/errors" &
	machine_job=$!
	# This keeps the NVDIMM's contents out of the snapshot.
	tell 'migrate_set_capability x-ignore-shared on'
}

tell() { printf '%s\n' "$@" >&"$monitor"; }

# wait_for_machine sets $outcome to the status of QEMU, or to 124 if time ran out.
wait_for_machine() {
	outcome=0
	wait "$machine_job" 2>/dev/null || outcome=$?
	machine_job=''
}

stop_machine() {
	[[ -n $machine_job ]] || return 0
	kill "$machine_job" 2>/dev/null || true
	wait_for_machine
}

# show_logs RUN_DIR
show_logs() {
	tail -q -n 60 "$1/console" "$1/errors" | tr -cd '[:print:]\n' >&2
}

# await_text RUN_DIR FILE TEXT [COMMAND] polls, giving COMMAND to the monitor each time.
await_text() {
	until grep -qs "$3" "$1/$2"; do
		kill -0 "$machine_job" 2>/dev/null || { show_logs "$1" && die "the machine did not boot"; }
		(($# < 4)) || tell "$4"
		sleep 0.1
	done
}

# take_snapshot boots with blank media of the same sizes as the real ones.
take_snapshot() {
	local blank=$scratch/blank image
	mkdir -p "$blank/root"
	for image in "${images[@]}" "$scratch/job.img"; do truncate -r "$image" "$blank/${image##*/}"; done
	install "$here/init" "$blank/root/init"
	archive "$blank/root" | cat "$built/base.cpio" - >"$blank/initramfs"
	describe_machine "$blank" "$blank" null
	SNAPSHOT=$snapshot.part start_machine "$blank" 180 -kernel "$built/kernel" -initrd "$blank/initramfs" \
		-append 'console=ttyS0 quiet panic=-1 reboot=t mitigations=off init_on_alloc=0 cryptomgr.notests no_timer_check tsc=reliable random.trust_cpu=off' </dev/null
	await_text "$blank" output waiting
	# shellcheck disable=SC2016 # QEMU's shell expands it
	tell stop 'migrate_set_parameter max-bandwidth 100G' 'migrate -d "exec:cat >\"$SNAPSHOT\" && mv \"$SNAPSHOT\" \"${SNAPSHOT%.part}\""'
	await_text "$blank" monitor.out 'status: completed' 'info migrate'
	tell quit
	wait_for_machine
	[[ -s $snapshot ]] || { show_logs "$blank" && die "cannot write $snapshot"; }
}

# find_snapshot sets $snapshot, taking it if this shape of machine has none.
find_snapshot() {
	local key lock directory=$user_cache/snapshots
	images=()
	[[ $pmem == none ]] || images+=("$state/pmem.img")
	if $disk; then images+=("$state/disk.img"); fi
	key=$({
		echo "$built $cpu $eadr $disk ${#images[@]}"
		stat -L -c %s "${images[@]}" "$built/kernel"
		stat -L -c '%s %Y' "$(command -v qemu-system-x86_64)" "$built/base.cpio"
		cat "$here/init" "$here/machine.sh"
	} | sha256sum)
	snapshot=$directory/${key:0:16}
	{ mkdir -p "$directory" && exec {lock}>"$snapshot.lock"; } || die "cannot write to $directory; set XDG_CACHE_HOME"
	flock "$lock"
	if [[ ! -s $snapshot ]]; then
		find "$directory" -type f -mtime +7 -delete
		take_snapshot
	fi
	touch "$snapshot"
	flock -u "$lock"
}

resume() {
	local hold relay terminal=null
	if $shell; then terminal=stdio,signal=off; else timeout=${timeout:-600}; fi
	describe_machine "$scratch" "$state" "$terminal"
	mkfifo "$scratch/output"
	# Holding the pipe open lets cat end even if QEMU never opens it.
	exec {hold}<>"$scratch/output"
	exec {relay}<"$scratch/output"
	cat <&"$relay" {hold}>&- &
	exec {relay}<&-
	SNAPSHOT=$snapshot start_machine "$scratch" "${timeout:-0}" -pidfile "$pid_file" -incoming defer
	# shellcheck disable=SC2016 # QEMU's shell expands it
	tell 'migrate_incoming "exec:cat \"$SNAPSHOT\""'
	wait_for_machine
	exec {hold}>&-
	wait
}

report() {
	[[ ! -s $scratch/status ]] || exit "$(<"$scratch/status")"
	show_logs "$scratch"
	case $outcome in
	1) die "QEMU failed" ;;
	124) echo "$0: timed out after $timeout s" >&2 && exit 124 ;;
	*) echo "$0: the guest died before the program ended" >&2 && exit 123 ;;
	esac
}
