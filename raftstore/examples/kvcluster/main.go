// Kvcluster is one node of a replicated key-value store, served over HTTP. The data lives in
// memory; hashicorp/raft replicates it, and raftstore keeps raft's log and votes.
//
// README.md has the commands and the API. To build on this, start at node.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	cfg, err := parseFlags(os.Args[1:], os.Stderr)
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "kvcluster:", err)
		os.Exit(2)
	}
	if err := serve(cfg); err != nil {
		fmt.Fprintln(os.Stderr, "kvcluster:", err)
		os.Exit(1)
	}
}

// serve runs the node until SIGINT or SIGTERM.
func serve(cfg config) (err error) {
	signalled, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	listener, err := net.Listen("tcp", net.JoinHostPort(cfg.bind, cfg.peers[cfg.id].httpPort))
	if err != nil {
		return err
	}
	n, err := openNode(cfg)
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	defer func() { err = errors.Join(err, n.close()) }()

	server := &http.Server{
		Handler:        newAPI(n, cfg),
		ReadTimeout:    30 * time.Second,
		WriteTimeout:   time.Minute,
		MaxHeaderBytes: 64 << 10,
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-signalled.Done():
	}
	stop() // a second signal kills

	// Requests in progress need raft, so they finish first. Slow clients are cut off.
	grace, cancel := context.WithTimeout(context.Background(), requestTimeout+time.Second)
	defer cancel()
	if server.Shutdown(grace) != nil {
		return server.Close()
	}
	return nil
}
