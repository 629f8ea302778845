package main

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEndOfInputAtCtrlCMakesNoRecordOfAnUnfinishedLine(t *testing.T) {
	dir := t.TempDir()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	killed := readerFunc(func([]byte) (int, error) {
		interrupt()
		return 0, io.EOF
	})
	input := io.MultiReader(strings.NewReader("one\ntw"), killed)
	assert.Equal(t, exitFailed, run(ctx, []string{"append", dir}, input, io.Discard, io.Discard))
	assert.Equal(t, "one\n", succeed(t, "", "dump", dir))
}

func TestInterruptedReadersFail(t *testing.T) {
	dir := t.TempDir()
	succeed(t, "one\n", "append", dir)
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	for _, args := range [][]string{{"dump", dir}, {"verify", dir}, {"repair", dir}, {"repair", dir, "--apply"}} {
		var stdout, stderr strings.Builder
		assert.Equal(t, exitFailed, run(ctx, args, nil, &stdout, &stderr), args)
		assert.Empty(t, stdout.String(), args)
		assert.Regexp(t, `^pmemwal: .*interrupted\n$`, stderr.String(), args)
	}
}
