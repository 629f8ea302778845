package testenv

import (
	"bufio"
	"io"
	"math"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A Child is a running process that prints a line for each thing that it has done, such as an acknowledged write.
type Child struct {
	*exec.Cmd
	// Input stays open until it is closed, or the process is gone.
	Input io.WriteCloser
	// Complaints is its standard error, and may be read once it has ended.
	Complaints strings.Builder

	output *bufio.Reader
	ledger []string
}

// Start starts cmd.
func Start(t testing.TB, cmd *exec.Cmd) *Child {
	t.Helper()
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	c := &Child{Cmd: cmd, Input: input, output: bufio.NewReader(output)}
	cmd.Stderr = &c.Complaints
	require.NoError(t, cmd.Start())
	return c
}

// Line waits for the next line, which it returns without its end, and keeps out of the ledger.
func (c *Child) Line() (line string, ok bool) {
	line, _ = c.output.ReadString('\n') // any error ends the output
	return strings.TrimSuffix(line, "\n"), line != ""
}

// Await adds n more lines to the ledger, and reports whether there were so many.
func (c *Child) Await(n int) bool {
	for range n {
		line, ok := c.Line()
		if !ok {
			return false
		}
		c.ledger = append(c.ledger, line)
	}
	return true
}

// Kill kills the process, and returns the ledger with all else that it had printed.
func (c *Child) Kill(t testing.TB) (ledger []string) {
	t.Helper()
	require.NoError(t, c.Process.Kill())
	c.Await(math.MaxInt)
	require.Error(t, c.Wait())
	return c.ledger
}
