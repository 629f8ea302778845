package main

import (
	"errors"
	"expvar"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/pmemkit/pmem/wal"
)

// serveStats publishes the log's stats, and serves them at address until the
// server is closed. Call it once: an expvar name belongs to the whole process.
func serveStats(address string, log *wal.Log) (*http.Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("serving stats: %w", err)
	}
	expvar.Publish("queue", expvar.Func(func() any { return log.Stats() }))
	mux := http.NewServeMux()
	mux.Handle("GET /debug/vars", expvar.Handler())
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			fmt.Fprintln(os.Stderr, "queue: serving stats:", err)
		}
	}()
	fmt.Printf("stats http://%s/debug/vars\n", listener.Addr())
	return server, nil
}
