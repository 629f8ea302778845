package storage

import (
	"slices"
	"strings"
)

// mount is a line of /proc/self/mountinfo:
//
//	id parent major:minor root point options [tag...] - kind source options
type mount struct {
	id, number, point, kind, source string
	options                         []string
}

// unescape undoes the kernel's escapes of what would break a line into fields.
var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`, `\054`, ",", `\043`, "#").Replace

func parseMount(line string) (m mount, ok bool) {
	before, after, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " - ")
	// A source can be empty, so every single space ends a field.
	head, tail := strings.Split(before, " "), strings.Split(after, " ")
	if len(head) < 6 || len(tail) < 3 {
		return mount{}, false
	}
	m = mount{id: head[0], number: head[2], point: unescape(head[4]), kind: unescape(tail[0]), source: unescape(tail[1])}
	for option := range strings.SplitSeq(head[5]+","+tail[2], ",") {
		if option = unescape(option); !slices.Contains(m.options, option) {
			m.options = append(m.options, option)
		}
	}
	return m, true
}

// findMount returns the mount with the given id, or nil. Before Linux 5.8 a file tells no
// id, and the latest of the deepest mounts above its path is taken.
func findMount(mountinfo, id, path string) *mount {
	var best *mount
	for line := range strings.Lines(mountinfo) {
		m, ok := parseMount(line)
		switch {
		case !ok:
		case m.id == id:
			return &m
		case id == "" && strings.HasPrefix(path, strings.TrimSuffix(m.point, "/")+"/"):
			if best == nil || len(m.point) >= len(best.point) {
				best = &m
			}
		}
	}
	return best
}
