// Quickstart shows that a log keeps what it acknowledges. It starts a child
// process in which several writers append, kills it in mid-flight, opens the log
// again and looks for every record that was acknowledged.
//
// Usage:
//
//	go run ./examples/quickstart [DIR]
//
// The log lives in a temporary directory, inside DIR if that is given, and is
// removed at the end.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/pmemkit/pmem/wal"
)

const (
	writers = 8
	runTime = 500 * time.Millisecond
)

func main() {
	if dir := os.Getenv(childEnv); dir != "" {
		fail(appendUntilKilled(dir))
	}
	flag.Usage = func() { fmt.Fprintln(os.Stderr, "usage: quickstart [DIR]") }
	flag.Parse()
	if flag.NArg() > 1 {
		flag.Usage()
		os.Exit(2)
	}
	report, err := run(flag.Arg(0))
	if err != nil {
		fail(err)
	}
	fmt.Print(report)
}

func fail(err error) {
	fmt.Fprintln(os.Stderr, "quickstart:", err)
	os.Exit(1)
}

// run crashes a log under parent, recovers it and says what happened.
func run(parent string) (report string, err error) {
	dir, err := os.MkdirTemp(parent, "quickstart-")
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	acknowledged, elapsed, err := startAndKillChild(dir)
	if err != nil {
		return "", err
	}

	// Open recovers by itself: there is no separate step after a crash.
	log, err := wal.Open(dir, nil)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	if err := checkRecords(log, acknowledged); err != nil {
		return "", err
	}

	stats := log.Stats()
	safety := "power-safe"
	if !stats.PowerSafe {
		safety = "not power-safe"
	}
	first, next := log.Bounds()
	var text strings.Builder
	fmt.Fprintf(&text, "log:       %s\n", dir)
	fmt.Fprintf(&text, "method:    %v (medium: %v, %s)\n", stats.Method, stats.Medium, safety)
	fmt.Fprintf(&text, "appended:  %d records by %d writers in %v, %.0f a second\n",
		len(acknowledged), writers, elapsed.Round(time.Millisecond), float64(len(acknowledged))/elapsed.Seconds())
	fmt.Fprintf(&text, "killed:    the writers' process, without warning\n")
	fmt.Fprintf(&text, "recovered: %d records: all %d that were acknowledged, and %d that were in flight\n",
		next-first, len(acknowledged), next-first-uint64(len(acknowledged)))
	return text.String(), nil
}

// checkRecords reads the log and fails unless it has each acknowledged record
// at its index.
func checkRecords(log *wal.Log, acknowledged map[uint64]string) error {
	found := 0
	first, _ := log.Bounds()
	for record, err := range log.Scan(first) {
		if err != nil {
			return err
		}
		if want, ok := acknowledged[record.Index]; ok && want == string(record.Data) {
			found++
		}
	}
	if found != len(acknowledged) {
		return fmt.Errorf("only %d of %d acknowledged records came back", found, len(acknowledged))
	}
	return nil
}
