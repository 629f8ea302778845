package main

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

const (
	progressDelay    = 300 * time.Millisecond // quick work shows no bar
	progressInterval = 100 * time.Millisecond
	progressColumns  = 72 // the widest that the line gets
)

// A progress is a bar on standard error, drawn only if that is a terminal.
type progress struct {
	done, total atomic.Int64
	// finish clears the bar, and must come before other output. It may be called again.
	finish func()
}

// newProgress starts a bar, which appears after a moment, once it has a total.
func newProgress(cmd *cobra.Command, label string) *progress {
	p := &progress{finish: func() {}}
	if terminal, ok := cmd.ErrOrStderr().(*os.File); ok && isTerminal(terminal) {
		stop := make(chan struct{})
		var drawing sync.WaitGroup
		drawing.Go(func() { p.draw(terminal, withoutControls(label), stop) })
		p.finish = sync.OnceFunc(func() {
			close(stop)
			drawing.Wait()
		})
	}
	return p
}

// set says how far the work is, in any unit. It is cheap and safe for concurrent use.
func (p *progress) set(done, total int64) {
	p.total.Store(total)
	p.done.Store(done)
}

// draw needs no escape sequence, so any terminal will do. It leaves the cursor in the first
// column, so that a warning overwrites the bar. A bar that cannot be written is no loss.
func (p *progress) draw(terminal *os.File, label string, stop <-chan struct{}) {
	drawn := 0
	for wait := progressDelay; ; wait = progressInterval {
		select {
		case <-stop:
			if drawn > 0 {
				_, _ = fmt.Fprintf(terminal, "\r%*s\r", drawn, "")
			}
			return
		case <-time.After(wait):
		}
		if total := p.total.Load(); total > 0 {
			drawn = progressColumns
			if columns, _, err := term.GetSize(int(terminal.Fd())); err == nil && columns > 0 {
				drawn = min(drawn, columns-1) // the last column may wrap
			}
			_, _ = fmt.Fprintf(terminal, "\r%s\r", progressLine(label, float64(p.done.Load())/float64(total), drawn))
		}
	}
}

// progressLine fills exactly the given columns. Where they are few, the bar goes first.
func progressLine(label string, fraction float64, columns int) string {
	fraction = min(max(fraction, 0), 1)
	line := fmt.Sprintf("%s %3d%%", label, int(100*fraction))
	if room := columns - utf8.RuneCountInString(line) - len(" []"); room > 0 {
		line += fmt.Sprintf(" [%-*s]", room, strings.Repeat("=", int(fraction*float64(room))))
	}
	return fmt.Sprintf("%-*.*s", columns, columns, line)
}
