package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"
)

const passwordPrompt = "Password: "

// askPassword reads a line from the terminal without echo, or else from standard input.
func askPassword() (string, error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	prompt, read := os.Stderr, func() ([]byte, error) {
		lines := bufio.NewScanner(os.Stdin)
		lines.Scan()
		return lines.Bytes(), lines.Err()
	}
	if tty, err := os.OpenFile("/dev/tty", os.O_RDWR, 0); err == nil {
		defer tty.Close() //nolint:errcheck // nothing is buffered
		fd := int(tty.Fd())
		if state, err := term.GetState(fd); err == nil {
			defer term.Restore(fd, state) //nolint:errcheck // a signal would leave the echo off
			prompt, read = tty, func() ([]byte, error) { return term.ReadPassword(fd) }
		}
	}
	_, _ = prompt.WriteString(passwordPrompt)
	defer prompt.WriteString("\n") //nolint:errcheck // it only ends the prompt's line
	var line []byte
	done := make(chan error, 1)
	go func() {
		var err error
		line, err = read()
		done <- err
	}()
	select {
	case <-ctx.Done():
		return "", errors.New("interrupted at the password prompt")
	case err := <-done:
		if err != nil {
			return "", fmt.Errorf("read the password: %w", err)
		}
		return string(line), nil
	}
}
