package main

import (
	"context"
	"io"
	"io/fs"
	"os"
	"time"
)

const pipeCheckInterval = 100 * time.Millisecond

// unlessClosedPipe drops the error of writing to a reader that has had enough, as head does.
func unlessClosedPipe(err error) error {
	if isClosedPipe(err) {
		return nil
	}
	return err
}

// whileRead returns a context that also ends when output is a pipe that has lost its reader.
// A follower of an idle log has no write to learn that from.
func whileRead(ctx context.Context, output io.Writer) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	if pipe, ok := output.(*os.File); ok && hasType(pipe, fs.ModeNamedPipe) {
		go func() {
			defer cancel()
			for ctx.Err() == nil && !readerLeft(pipe) {
				time.Sleep(pipeCheckInterval)
			}
		}()
	}
	return ctx, cancel
}

// regularFile is the type that has no bit in an fs.FileMode.
const regularFile fs.FileMode = 0

func hasType(file *os.File, fileType fs.FileMode) bool {
	info, err := file.Stat()
	return err == nil && info.Mode().Type() == fileType
}
