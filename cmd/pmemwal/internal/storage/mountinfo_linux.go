package storage

import (
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// noMountID stands for the id of a file's mount before Linux 5.8, which tells none.
const noMountID = -1

// findMount returns the mount with the given id, or nil. With noMountID it takes the latest of
// the deepest mounts above path.
func findMount(mounts []*mountinfo.Info, id int, path string) *mountinfo.Info {
	var best *mountinfo.Info
	for _, m := range mounts {
		switch {
		case m.ID == id:
			return m
		case id == noMountID && strings.HasPrefix(path, strings.TrimSuffix(m.Mountpoint, "/")+"/"):
			if best == nil || len(m.Mountpoint) >= len(best.Mountpoint) {
				best = m
			}
		}
	}
	return best
}

// unescapeOption undoes the kernel's escapes, which mountinfo leaves in options.
var unescapeOption = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`, `\054`, ",", `\043`, "#").Replace

// mountOptions lists the mount's options and then the file system's, each once.
func mountOptions(m *mountinfo.Info) (options []string) {
	for option := range strings.SplitSeq(m.Options+","+m.VFSOptions, ",") {
		if option = unescapeOption(option); !slices.Contains(options, option) {
			options = append(options, option)
		}
	}
	return options
}
