// Shardkv is a sharded key-value store of three processes, served over HTTP on 127.0.0.1. Each shard is
// a group of etcd/raft, and each process keeps all of its groups in one streams.Set.
//
// README.md has the commands and the API. To build on this, start at node.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

const (
	nodeCount  = 3
	groupCount = 100
)

type config struct {
	dir           string
	snapshotEvery uint64
}

func main() {
	var cfg config
	flag.StringVar(&cfg.dir, "dir", "shardkv-data", "the `directory` for all three nodes' data")
	flag.Uint64Var(&cfg.snapshotEvery, "snapshot-every", 1000, "how many `entries` a group applies between snapshots")
	port := flag.Int("port", 8001, "the first of three consecutive ports, or 0 for any that are free")
	id := flag.Uint64("node", 0, "set by shardkv for the processes that it starts")
	peers := flag.String("peers", "", "set by shardkv for the processes that it starts")
	flag.Parse()
	log.SetFlags(0)
	log.SetPrefix("shardkv: ")

	var err error
	switch {
	case flag.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flag.Arg(0))
	case cfg.dir == "":
		err = errors.New("-dir is empty")
	case cfg.snapshotEvery == 0:
		err = errors.New("-snapshot-every must be at least 1")
	case *id == 0:
		err = runCluster(cfg, *port)
	default:
		log.SetPrefix(fmt.Sprintf("shardkv: node %d: ", *id))
		err = runNode(cfg, *id, strings.Split(*peers, ","))
	}
	if err != nil {
		log.Fatal(err)
	}
}

// runCluster keeps three nodes running until SIGINT or SIGTERM, or until one fails.
func runCluster(cfg config, port int) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	members, err := newCluster(cfg, port)
	if err != nil {
		return err
	}
	ended := make(chan error)
	for _, m := range members {
		fmt.Printf("node %d: http://%s\n", m.id, m.address)
		go func() { ended <- m.supervise(ctx) }()
	}
	for range members {
		err = errors.Join(err, <-ended)
		stop()
	}
	return err
}

// runNode serves on the socket that it has inherited. It stops when its standard input closes,
// and so never outlives the process that started it.
func runNode(cfg config, id uint64, addresses []string) error {
	if id > nodeCount || len(addresses) != nodeCount {
		return errors.New("leave out -node and -peers: shardkv starts the nodes itself")
	}
	signal.Ignore(os.Interrupt) // a terminal sends it to all four processes
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()

	listener, err := net.FileListener(os.NewFile(3, "the inherited socket"))
	if err != nil {
		return err
	}
	n, err := openNode(cfg, id, startTransport(ctx, id, addresses))
	if err != nil {
		return err
	}
	server := &http.Server{Handler: newAPI(n), ReadTimeout: time.Minute}
	go func() { log.Fatal(server.Serve(listener)) }()
	return errors.Join(n.run(ctx), n.set.Close())
}
