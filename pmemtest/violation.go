package pmemtest

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/pmemkit/pmem/internal/testkit/crashsim"
)

// maxLostLines is how many entries of Lost a Violation's text has.
const maxLostLines = 12

// Violation is a state that a power loss could leave, and that Check did not accept.
type Violation struct {
	// Err is Check's error.
	Err error
	// Acked is what Check was given.
	Acked int
	// Site is the caller's file:line at which the power failed. It is empty if Work had returned, or
	// if the call was made by a goroutine of the library's.
	Site string
	// Lost describes the bytes, names and sizes that had not reached the medium, reduced to as few
	// as still fail.
	Lost []string

	text string
}

// Error also says how to replay the violation.
func (v *Violation) Error() string { return v.text }

// Unwrap returns Check's error.
func (v *Violation) Unwrap() error { return v.Err }

func (e *explorer) violation(f *finding) *Violation {
	f.Rewind()
	f.Shrink()
	v := &Violation{Err: f.Err, Acked: f.Acked, Site: f.Stack.Site(), Lost: f.Lost()}
	lines := []string{"pmemtest: Check failed after a power loss: " + e.withoutRoot(v.Err.Error())}
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	if hint := osHint(v.Err); hint != "" {
		add("%s", hint)
	}
	if f.fault != nil {
		add("Earlier, %s was made to fail.", e.describe(*f.fault))
	}
	switch f.Op {
	case "":
		add("The power failed after Work returned, with acked = %d.", v.Acked)
	case crashsim.OpMark:
		add("The power failed just after the Ack at %s, with acked = %d.", v.Site, v.Acked)
	default:
		add("The power failed just before %s, with acked = %d.", e.describe(f.Moment), v.Acked)
	}
	if len(v.Lost) == 0 {
		add("Nothing was lost: Check also fails if the process is only killed there.")
		add("So the writes are in the wrong order, or the Ack is early, or recovery does not expect this state.")
	} else {
		add("This had not reached the medium, and losing it is enough:")
		for _, lost := range v.Lost[:min(len(v.Lost), maxLostLines)] {
			add("\t%s", lost)
		}
		if more := len(v.Lost) - maxLostLines; more > 0 {
			add("\tand %d more", more)
		}
		if cause := f.Cause(); cause != "" && len(v.Lost) == 1 {
			add("Those bytes %s.", cause)
		} else if cause != "" {
			add("The first of those bytes %s.", cause)
		}
		if f.Partial() {
			add("Check passes if all the pending writes are lost, so another one overtook this: put a barrier between them.")
			add("If they are one write, it was torn: only an aligned 8 bytes on pmem, or 512 on a disk, are atomic.")
		} else {
			add("Make it durable before the Ack, and before any write that depends on it.")
		}
	}
	add("To replay it, run the same Test with Seed: %d.", e.Seed)
	v.text = strings.Join(lines, "\n")
	return v
}

// osHint explains an error that comes of giving a Machine's path to the operating system.
func osHint(err error) string {
	// By its text, since the caller may not have wrapped it.
	if text := fmt.Sprint(err); !strings.Contains(text, unreachable) || !strings.Contains(text, syscall.ENOTDIR.Error()) {
		return ""
	}
	return "If that call was to package os: a Machine's paths exist only for pmem, raw, wal and this module's other packages."
}

// describe words a call, as in `the fsync of "log" on disk at main.go:12`.
func (e *explorer) describe(call crashsim.Moment) string {
	text := "the " + string(call.Op)
	if call.Op == crashsim.OpFence {
		text = "the drain" // which is of no one file
	} else if path := e.withoutRoot(call.Path); path != call.Path {
		text += " of " + crashsim.Describe(filepath.ToSlash(path))
	}
	if site := call.Stack.Site(); site != "" {
		return text + " at " + site
	}
	return text + " in a goroutine of the library's"
}

// withoutRoot shortens the paths in a text, which makes it the same from run to run.
func (e *explorer) withoutRoot(text string) string {
	return strings.ReplaceAll(text, e.root+string(filepath.Separator), "")
}
