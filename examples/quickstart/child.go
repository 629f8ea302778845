package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/pmemkit/pmem/wal"
)

// childEnv makes this program the child, and names the directory of its log.
const childEnv = "QUICKSTART_CHILD_LOG"

// appendUntilKilled is the child. It prints each record once Append has
// acknowledged it, and returns only if something fails.
func appendUntilKilled(dir string) error {
	log, err := wal.Open(dir, nil)
	if err != nil {
		return err
	}
	failed := make(chan error, writers)
	for writer := range writers {
		go func() {
			for order := 1; ; order++ {
				record := fmt.Appendf(nil, "writer-%d/order-%d", writer, order)
				// The record is durable when Append returns. Calls that overlap share a commit.
				index, err := log.Append(record)
				if err == nil {
					_, err = fmt.Printf("%d %s\n", index, record)
				}
				if err != nil {
					failed <- err
					return
				}
			}
		}()
	}
	return <-failed
}

// startAndKillChild lets a child append for runTime. It returns the records that
// the child reported, by index, and the time from the first to the kill.
func startAndKillChild(dir string) (acknowledged map[uint64]string, elapsed time.Duration, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, 0, err
	}
	child := exec.Command(self)
	child.Env = append(os.Environ(), childEnv+"="+dir)
	child.Stderr = os.Stderr
	pipe, err := child.StdoutPipe()
	if err != nil {
		return nil, 0, err
	}
	if err := child.Start(); err != nil {
		return nil, 0, err
	}

	output := bufio.NewReader(pipe)
	_, _ = output.Peek(1) // waits for the first record; an error comes again below
	start := time.Now()
	kill := time.AfterFunc(runTime, func() { _ = child.Process.Kill() }) // fails only if it has ended
	lines, err := io.ReadAll(output)
	elapsed = time.Since(start)
	endedEarly := kill.Stop()
	if exit := child.Wait(); endedEarly || err != nil {
		return nil, 0, fmt.Errorf("the child process failed: %w", errors.Join(err, exit))
	}
	acknowledged, err = parseAcknowledged(string(lines))
	return acknowledged, elapsed, err
}

func parseAcknowledged(output string) (map[uint64]string, error) {
	records := make(map[uint64]string)
	for line := range strings.Lines(output) {
		line, whole := strings.CutSuffix(line, "\n")
		if !whole {
			break // cut short by the kill
		}
		number, record, _ := strings.Cut(line, " ")
		index, err := strconv.ParseUint(number, 10, 64)
		if err != nil {
			return nil, fmt.Errorf("the child process printed %q: %w", line, err)
		}
		records[index] = record
	}
	return records, nil
}
