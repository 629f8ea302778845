package main

import (
	"bufio"
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBackupShowsABar(t *testing.T) {
	dir := t.TempDir()
	succeed(t, strings.Repeat("a line\n", 10_000), "append", dir)
	ctx, interrupt := context.WithTimeout(t.Context(), patience)
	defer interrupt()
	terminal, screen := newTerminal(t)
	go func() {
		args := []string{"backup", dir, filepath.Join(t.TempDir(), "copy"), "--rate", "1K"}
		assert.Equal(t, exitFailed, run(ctx, args, nil, io.Discard, terminal))
		assert.NoError(t, terminal.Close())
	}()

	shown := bufio.NewReader(screen)
	frame, err := shown.ReadString(']')
	require.NoError(t, err)
	assert.Regexp(t, `^\rcopying +\d+% \[=* *\]$`, frame)
	interrupt()
	rest, _ := io.ReadAll(shown) // a closed terminal ends in EIO
	assert.Regexp(t, `\r {72}\rpmemwal: .*interrupted\r\n$`, string(rest))
}

// barDuring returns what screen shows of a half-full bar on stderr, for work of an exact length.
func barDuring(t *testing.T, length time.Duration, stderr, screen *os.File) string {
	synctest.Test(t, func(*testing.T) {
		cmd := new(cobra.Command)
		cmd.SetErr(stderr)
		bar := newProgress(cmd, "working")
		bar.set(1, 2)
		time.Sleep(length)
		bar.finish()
		bar.finish()
	})
	require.NoError(t, stderr.Close())
	shown, _ := io.ReadAll(screen) // a closed terminal ends in EIO
	return string(shown)
}

func TestBarAppearsAfterADelay(t *testing.T) {
	frame := "\r" + progressLine("working", 0.5, progressColumns) + "\r"
	blank := "\r" + strings.Repeat(" ", progressColumns) + "\r"
	for length, want := range map[time.Duration]string{
		progressDelay - 1:                    "",
		progressDelay + 1:                    frame + blank,
		progressDelay + progressInterval + 1: frame + frame + blank,
	} {
		terminal, screen := newTerminal(t)
		assert.Equal(t, want, barDuring(t, length, terminal, screen), "after %v", length)
	}
}

func TestPipeGetsNoBar(t *testing.T) {
	end, pipe, err := os.Pipe()
	require.NoError(t, err)
	defer end.Close()
	assert.Empty(t, barDuring(t, 2*progressDelay, pipe, end))
}
