// Queue is a durable message queue with a size cap. Producers wait while it is
// full, and a consumer delivers each message at least once, in order, however
// often the program is killed. With -drop-oldest, producers never wait, and a
// consumer that falls behind loses the oldest messages, as it does with -max-age.
// It runs until Ctrl-C. The logic is in queue.go.
//
// Usage:
//
//	go run ./examples/queue [flags] DIR
//
// It prints "queued INDEX MESSAGE" once a message is durable, and "delivered
// INDEX MESSAGE" to deliver it. With -listen 127.0.0.1:8080, the log's stats are
// under "queue" at http://127.0.0.1:8080/debug/vars.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/pmemkit/pmem/wal"
)

type config struct {
	dir        string
	producers  uint
	maxSize    int64
	dropOldest bool
	maxAge     time.Duration
	work       time.Duration
	listen     string
}

func main() {
	cfg := parseFlags()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends the program at once
	if err := run(ctx, cfg); err != nil {
		fmt.Fprintln(os.Stderr, "queue:", err)
		os.Exit(1)
	}
}

func parseFlags() config {
	var cfg config
	flags := flag.NewFlagSet("queue", flag.ExitOnError)
	flags.UintVar(&cfg.producers, "producers", 4, "how many producers run; with 0 the queue drains")
	flags.Int64Var(&cfg.maxSize, "max-size", 16<<10, "the cap on queued `bytes`; 0 is none")
	flags.BoolVar(&cfg.dropOldest, "drop-oldest", false, "at the cap, drop the oldest messages instead of waiting")
	flags.DurationVar(&cfg.maxAge, "max-age", 0, "drop older messages, delivered or not; 0 keeps them")
	flags.DurationVar(&cfg.work, "work", 20*time.Millisecond, "how long a delivery takes")
	flags.StringVar(&cfg.listen, "listen", "", "serve stats on this `address`, such as 127.0.0.1:8080")
	flags.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: queue [flags] DIR")
		flags.PrintDefaults()
	}
	_ = flags.Parse(os.Args[1:]) // exits on an error
	if flags.NArg() != 1 {
		flags.Usage()
		os.Exit(2)
	}
	cfg.dir = flags.Arg(0)
	return cfg
}

func open(cfg config) (*wal.Log, error) {
	return wal.Open(cfg.dir, &wal.Options{
		DropConsumed: true,
		MaxSize:      cfg.maxSize,
		DropOldest:   cfg.dropOldest,
		MaxAge:       cfg.maxAge,
	})
}

func run(ctx context.Context, cfg config) (err error) {
	log, err := open(cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, log.Close()) }()

	if cfg.listen != "" {
		server, err := serveStats(cfg.listen, log)
		if err != nil {
			return err
		}
		defer func() { _ = server.Close() }() // it holds nothing that could be lost
	}
	return work(ctx, log, cfg)
}
