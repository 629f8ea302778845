package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// newTerminal returns a pseudo-terminal, and the end from which to read what it shows.
func newTerminal(t *testing.T) (terminal, screen *os.File) {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, screen.Close()) })
	require.NoError(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(screen.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err = os.OpenFile(fmt.Sprintf("/dev/pts/%d", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	return terminal, screen
}

// openTerminal returns a new pseudo-terminal and a function that closes it and
// returns the first line shown there.
func openTerminal(t *testing.T) (terminal *os.File, firstLine func() string) {
	terminal, screen := newTerminal(t)
	return terminal, func() string {
		require.NoError(t, terminal.Close())
		line, _, err := bufio.NewReader(screen).ReadLine()
		require.NoError(t, err)
		return string(line)
	}
}

func TestDumpEscapesOnATerminal(t *testing.T) {
	dir := t.TempDir()
	succeed(t, "\x1b[2Jcafé \\ \u009b\xff\r\n", "append", dir)
	terminal, firstLine := openTerminal(t)
	require.Equal(t, exitDone, run(t.Context(), []string{"dump", dir}, nil, terminal, io.Discard))
	assert.Equal(t, `\x1b[2Jcafé \\ \u009b\xff\r`, firstLine())
}

func TestErrorsCarryNoControlsToATerminal(t *testing.T) {
	terminal, firstLine := openTerminal(t)
	require.Equal(t, exitFailed, run(t.Context(), []string{"dump", filepath.Join(t.TempDir(), "\x1b[2Jlog")}, nil, io.Discard, terminal))
	line := firstLine()
	assert.Contains(t, line, "[2Jlog")
	assert.NotContains(t, line, "\x1b")
}
