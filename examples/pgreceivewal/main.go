// Pgreceivewal does the job of pg_receivewal --synchronous through package walfile: it streams a
// PostgreSQL server's WAL into a directory, and tells the server what is durable there.
//
// The exit status is 0 after a signal or at --endpos, 1 for a failure, and 2 for wrong usage.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/pflag"
)

func main() {
	resetUmask()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	cfg, err := parseConfig(args, stdout)
	if errors.Is(err, pflag.ErrHelp) {
		return 0
	}
	if err != nil {
		_, _ = fmt.Fprintf(stderr, "pgreceivewal: %v\nRun 'pgreceivewal --help' for usage.\n", err)
		return 2
	}
	level := slog.LevelWarn
	if cfg.verbose {
		level = slog.LevelInfo
	}
	log := slog.New(slog.NewTextHandler(stderr, &slog.HandlerOptions{Level: level}))
	work := receive
	if cfg.createSlot || cfg.dropSlot {
		work = manageSlot
	}
	if err := work(ctx, cfg, log); err != nil {
		log.Error("stopped", "cause", err)
		return 1
	}
	return 0
}
