# What run does for a binary of go test, which expects its caller's variables and writes to its caller's files.
# shellcheck shell=bash disable=SC2154 # run sets the options

# The guest's /out/N comes back as outputs[N].
outputs=()

# inherit_variables passes on all but those that describe this machine. Those of --env come last, and so win.
inherit_variables() {
	local variable inherited=()
	while IFS= read -rd '' variable; do
		case ${variable%%=*} in
		PATH | HOME | PWD | OLDPWD | TMPDIR | GOTMPDIR | GOCOVERDIR | XDG_* | LD_*) ;;
		PMEM_DIR | PMEM_DEVICE | DISK_DIR) ;;
		*) inherited+=("$variable") ;;
		esac
	done </proc/$$/environ
	variables=("${inherited[@]}" "${variables[@]}")
}

# add_coverage_metadata HOST_DIR GUEST_DIR copies in the list that -coverpkg leaves there, and the files it names.
add_coverage_metadata() {
	local file list=$1/metafiles.txt
	[[ -f $list ]] || return 0
	cp -- "$list" "$scratch/root$2"
	while read -r file; do
		install -D -- "$file" "$scratch/root$file"
	done < <(grep -o '"/[^"]*"' "$list" | tr -d '"')
}

# redirect_outputs points each flag that names an output at /out.
redirect_outputs() {
	local i word path guest base=.
	for word in "${command[@]}"; do
		[[ $word != -test.outputdir=?* ]] || base=${word#*=}
	done
	for i in "${!command[@]}"; do
		word=${command[i]} path=${command[i]#*=} guest=/out/$i
		case $word in
		-test.outputdir=?*)
			mkdir -p "$scratch/root$guest"
			;;
		-test.gocoverdir=?*)
			mkdir -p "$scratch/root$guest"
			add_coverage_metadata "$path" "$guest"
			variables+=("GOCOVERDIR=$guest")
			;;
		-test.*profile=?* | -test.trace=?*)
			mkdir -p "$scratch/root/out"
			[[ $path == /* ]] || path=$base/$path
			;;
		-test.outputdir | -test.gocoverdir | -test.*profile | -test.trace) die "$word: want $word=PATH" ;;
		*) continue ;;
		esac
		outputs[i]=$path
		command[i]=${word%%=*}=$guest
	done
}

prepare_test() {
	# go test starts its binaries in the package's directory.
	if [[ -d testdata && ! -e $scratch/root/work/testdata ]]; then add_file testdata; fi
	# A test that has a limit of its own keeps to it, and says where it hung.
	if [[ ${command[*]} == *' -test.timeout='* ]]; then timeout=${timeout:-0}; fi
	inherit_variables
	redirect_outputs
}

# return_outputs unpacks what init left on the job's disk before it reported a status.
return_outputs() {
	local i
	[[ ${#outputs[@]} -gt 0 && -s $scratch/status ]] || return 0
	mkdir "$scratch/out"
	tar -xmf "$scratch/job.img" -C "$scratch/out" --no-same-owner || die "cannot unpack the test's output files"
	for i in "${!outputs[@]}"; do
		[[ -e $scratch/out/$i ]] || continue
		cp -RT -- "$scratch/out/$i" "${outputs[i]}" || die "cannot write ${outputs[i]}"
	done
}
