# Sourced, after lib.sh, by the scripts that deal with earlier commits.
# shellcheck shell=bash

module=github.com/pmemkit/pmem

# extract COMMIT DIR puts the commit's tree in a new directory.
extract() {
	git cat-file -e "$1^{commit}" 2>/dev/null ||
		die "commit $1 is not in this clone; if the clone is shallow, run git fetch --unshallow"
	mkdir "$2"
	git archive "$1" | tar -C "$2" -x
}

# pseudo_version COMMIT prints the version by which Go knows the commit.
pseudo_version() {
	TZ=UTC git log -1 --no-show-signature --abbrev=12 --date=format-local:%Y%m%d%H%M%S --format=v0.0.0-%cd-%h "$1"
}

# list_pins prints the directory of each module that pins the root, and the
# version. A plain v0.0.0 is no pin: such a module runs only from a checkout.
list_pins() {
	git grep --untracked -oE "$module v[^ ]+" -- '*/go.mod' ':!*/testdata/*' |
		sed -E "/ v0\.0\.0\$/d; s,/go\.mod:$module,," | grep . || die "no module pins $module"
}
