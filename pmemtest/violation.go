package pmemtest

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/pmemkit/pmem/internal/testkit/crashsim"
)

// maxLostLines is how many entries of Lost a Violation's text has.
const maxLostLines = 12

// Violation is a state that a power loss could leave, and that Recover or Check did not accept.
type Violation struct {
	// Err is the error of Check or Recover.
	Err error
	// Acked is what Check was given.
	Acked int
	// Site is the caller's file:line at which the power last failed. It is empty if Work or Recover had
	// returned, or if the call was made by a goroutine of the library's.
	Site string
	// Lost describes the bytes, names and sizes that had not reached the medium, reduced to as few
	// as still fail.
	Lost []string

	text string
}

// Error also says how to replay the violation.
func (v *Violation) Error() string { return v.text }

// Unwrap returns Err.
func (v *Violation) Unwrap() error { return v.Err }

func (e *explorer) violation(f *finding) *Violation {
	e.reducing = true
	var second secondLoss
	interrupted := errors.As(f.Err, &second)
	last := f.Failure
	if interrupted {
		last = second.Failure
	}
	last.Rewind()
	last.Shrink()
	v := &Violation{Err: last.Err, Acked: last.Acked, Site: last.Stack.Site(), Lost: last.Lost()}
	failed := "Check"
	var inRecover recoverError
	if errors.As(v.Err, &inRecover) {
		failed, v.Err = "Recover", inRecover.error
	}
	var text paragraph
	text.add("pmemtest: %s failed after a power loss: %s", failed, e.withoutRoot(v.Err.Error()))
	if hint := osHint(v.Err); hint != "" {
		text.add("%s", hint)
	}
	if f.fault != nil {
		text.add("Earlier, %s was made to fail.", e.describe(*f.fault))
	}
	when := e.when(f.Moment, "Work")
	if f.concurrent && f.Stack.Site() != "" {
		when += fmt.Sprintf(" in goroutine %d", f.Goroutine)
	}
	text.add("The power failed %s, with acked = %d.", when, v.Acked)
	if interrupted {
		text.add("Recover ran, and the power failed again %s.", e.when(last.Moment, "Recover"))
	}
	v.explain(last, failed, &text)
	if len(v.Lost) == 0 && f.fault == nil && e.runs > 1 {
		text.add("%s", e.rerunHint())
	}
	if e.outlived.Load() {
		text.add(outlivedHint)
	}
	if f.concurrent {
		text.add("It was found with Seed: %d. Work is concurrent, so a replay may take a few runs.", e.Seed)
	} else {
		text.add("To replay it, run the same Test with Seed: %d.", e.Seed)
	}
	v.text = strings.Join(text, "\n")
	return v
}

// paragraph is lines of text.
type paragraph []string

func (p *paragraph) add(format string, args ...any) { *p = append(*p, fmt.Sprintf(format, args...)) }

// when words a moment of the named function.
func (e *explorer) when(at crashsim.Moment, function string) string {
	switch at.Op {
	case "":
		return "after " + function + " returned"
	case crashsim.OpMark:
		return "just after the Ack at " + at.Stack.Site()
	default:
		return "just before " + e.describe(at)
	}
}

// explain says what was lost, who wrote it and what it lacked.
func (v *Violation) explain(f *crashsim.Failure, failed string, text *paragraph) {
	if len(v.Lost) == 0 {
		text.add("Nothing was lost: %s also fails if the process is only killed there.", failed)
		text.add("So the writes are in the wrong order, or the Ack is early, or recovery does not expect this state.")
		return
	}
	text.add("This had not reached the medium, and losing it is enough:")
	for _, lost := range v.Lost[:min(len(v.Lost), maxLostLines)] {
		text.add("\t%s", lost)
	}
	if more := len(v.Lost) - maxLostLines; more > 0 {
		text.add("\tand %d more", more)
	}
	cause := f.Cause()
	if cause != "" {
		v.nameWriters(f.Writers(), text)
		subject := "Those bytes"
		if len(v.Lost) > 1 {
			subject = "The first of those bytes"
		}
		text.add("%s %s.", subject, cause)
	}
	if f.Partial() {
		text.add("Check passes if all the pending writes are lost, so another one overtook this: " +
			"put a barrier between them.")
		text.add("If they are one write, it was torn: only an aligned 8 bytes on pmem, or 512 on a disk, are atomic.")
	} else {
		text.add("Make it durable before the Ack, and before any write that depends on it.")
	}
}

func (v *Violation) nameWriters(writers []crashsim.Writer, text *paragraph) {
	if len(writers) == 0 {
		text.add("No call is known to have written it. " +
			"A plain store to a mapping has no line that the simulator can see.")
	}
	for _, w := range writers[:min(len(writers), maxLostLines)] {
		switch {
		case w.Site == "":
			text.add("It was last written by a goroutine of the library's.")
		case w.Flushed:
			text.add("It was last written by a plain store, which goroutine %d flushed at %s.", w.Goroutine, w.Site)
		default:
			text.add("It was last written by goroutine %d at %s.", w.Goroutine, w.Site)
		}
	}
}

// rerunHint explains a failure that may come of what an earlier run of Work left in memory.
func (e *explorer) rerunHint() string {
	return fmt.Sprintf("This was run %d of Work, which must start afresh: "+
		"look for a variable or an open file that it keeps from an earlier run.", e.runs)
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
