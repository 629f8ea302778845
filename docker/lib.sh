# What run and prepare share. They keep the caller's working directory.
# shellcheck shell=bash

set -euo pipefail
shopt -s inherit_errexit
PATH=$PATH:/usr/sbin:/sbin

# shellcheck disable=SC2034 # for the scripts
user_cache=${XDG_CACHE_HOME:-${HOME:-/tmp}/.cache}/pmemkit-guest

die() {
	echo "$0: $*" >&2
	exit 125
}

# need PROGRAM:PACKAGE... fails unless every program is installed.
need() {
	local pair
	for pair; do
		command -v "${pair%:*}" >/dev/null || die "${pair%:*} is missing; install the package ${pair#*:}"
	done
}

# copy_libraries ROOT FILE copies in what ldd names, if FILE is dynamically linked.
copy_libraries() {
	local listing line
	listing=$(ldd "$2" 2>/dev/null) || return 0
	mkdir -p "$1/lib"
	while read -r line; do
		line=${line% (0x*}
		case $line in
		*'=> not found') die "$2 needs the library ${line%% *}, which is missing" ;;
		/*) install -D "${line%% => *}" "$1${line%% => *}" ;;
		*' => '*) install "${line#* => }" "$1/lib/${line%% => *}" ;;
		esac
	done <<<"$listing"
}

# archive ROOT prints ROOT in the format of an initramfs.
archive() {
	(cd "$1" && find . -mindepth 1 -print0 | cpio --quiet --null --create --format=newc --owner=0:0 --io-size=65536)
}
