package main

import (
	"bufio"
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBarShowsOnATerminalOnly(t *testing.T) {
	dir := t.TempDir()
	succeed(t, strings.Repeat("a line\n", 10_000), "append", dir)
	ctx, interrupt := context.WithTimeout(t.Context(), patience)
	defer interrupt()
	slowBackup := func(stderr *os.File) {
		args := []string{"backup", dir, filepath.Join(t.TempDir(), "copy"), "--rate", "1K"}
		assert.Equal(t, exitFailed, run(ctx, args, nil, io.Discard, stderr))
		assert.NoError(t, stderr.Close())
	}
	pipeEnd, pipe, err := os.Pipe()
	require.NoError(t, err)
	defer pipeEnd.Close()
	terminal, screen := newTerminal(t)
	go slowBackup(pipe)
	go slowBackup(terminal)

	shown := bufio.NewReader(screen)
	for range 2 { // by the second frame, the pipe would have had one
		frame, err := shown.ReadString(']')
		require.NoError(t, err)
		assert.Regexp(t, `^\r+copying +\d+% \[=* *\]$`, frame)
	}
	interrupt()
	rest, _ := io.ReadAll(shown) // a closed terminal ends in EIO
	assert.Regexp(t, `\r {72}\rpmemwal: .*interrupted\r\n$`, string(rest))
	piped, err := io.ReadAll(pipeEnd)
	require.NoError(t, err)
	assert.Regexp(t, `^pmemwal: .*interrupted\n$`, string(piped))
}

func TestQuickWorkShowsNoBar(t *testing.T) {
	terminal, screen := newTerminal(t)
	cmd := new(cobra.Command)
	cmd.SetErr(terminal)
	start := time.Now()
	bar := newProgress(cmd, "working")
	bar.set(1, 2)
	time.Sleep(progressDelay / 10)
	bar.finish()
	bar.finish()
	quick := time.Since(start) < progressDelay // a busy machine may have made it slow
	require.NoError(t, terminal.Close())
	shown, _ := io.ReadAll(screen)
	assert.False(t, quick && len(shown) > 0, "%q", shown)
}
