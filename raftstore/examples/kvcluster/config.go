package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/raft"
)

type config struct {
	id    raft.ServerID
	dir   string
	bind  string
	peers map[raft.ServerID]peer // with this node
	raft  *raft.Config
}

type peer struct{ host, httpPort, raftPort string }

func (p peer) httpAddress() string { return net.JoinHostPort(p.host, p.httpPort) }
func (p peer) raftAddress() string { return net.JoinHostPort(p.host, p.raftPort) }

func parseFlags(args []string, help io.Writer) (config, error) {
	cfg := config{raft: raft.DefaultConfig()}
	flags := flag.NewFlagSet("kvcluster", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	id := flags.String("id", "", "this node's `ID` in -peers")
	peers := flags.String("peers", "", "all nodes, this one too, as `ID=HOST:HTTP_PORT:RAFT_PORT,...`")
	flags.StringVar(&cfg.dir, "dir", "", "the `directory` for this node's log and snapshots")
	flags.StringVar(&cfg.bind, "bind", "127.0.0.1", "the `address` to listen on, at this node's ports in -peers")
	timeout := flags.Duration("election-timeout", time.Second, "how long a silent leader stays leader")
	flags.DurationVar(&cfg.raft.SnapshotInterval, "snapshot-interval", 10*time.Second, "how often to consider a snapshot")
	flags.Uint64Var(&cfg.raft.SnapshotThreshold, "snapshot-threshold", 8192, "how many new `entries` call for a snapshot")
	flags.Uint64Var(&cfg.raft.TrailingLogs, "trailing-logs", 8192, "how many `entries` to keep after a snapshot, for slow followers")

	err := flags.Parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		flags.SetOutput(help)
		flags.Usage()
		return cfg, err
	case err != nil:
		return cfg, err
	case flags.NArg() > 0:
		return cfg, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case *id == "" || cfg.dir == "" || *peers == "":
		return cfg, errors.New("-id, -dir and -peers are required; -h lists the flags")
	case cfg.bind == "":
		return cfg, errors.New("-bind is empty; 0.0.0.0 means every address")
	}
	if cfg.peers, err = parsePeers(*peers); err != nil {
		return cfg, err
	}
	cfg.id = raft.ServerID(*id)
	if _, ok := cfg.peers[cfg.id]; !ok {
		return cfg, fmt.Errorf("-id %q is not in -peers", *id)
	}
	cfg.raft.LocalID, cfg.raft.LogLevel = cfg.id, "INFO"
	cfg.raft.HeartbeatTimeout, cfg.raft.ElectionTimeout, cfg.raft.LeaderLeaseTimeout = *timeout, *timeout, *timeout
	if min(*timeout, cfg.raft.SnapshotInterval) < 5*time.Millisecond {
		return cfg, errors.New("-election-timeout and -snapshot-interval must be at least 5ms")
	}
	return cfg, nil
}

func parsePeers(list string) (map[raft.ServerID]peer, error) {
	peers := make(map[raft.ServerID]peer)
	taken := make(map[string]bool)
	for item := range strings.SplitSeq(list, ",") {
		id, p, ok := parsePeer(item)
		if !ok {
			return nil, fmt.Errorf("peer %q is not ID=HOST:HTTP_PORT:RAFT_PORT, with ports from 1 to 65535", item)
		}
		for _, name := range []string{string(id), p.httpAddress(), p.raftAddress()} {
			if taken[name] {
				return nil, fmt.Errorf("-peers has %q twice", name)
			}
			taken[name] = true
		}
		peers[id] = p
	}
	return peers, nil
}

func parsePeer(item string) (raft.ServerID, peer, bool) {
	id, address, _ := strings.Cut(item, "=")
	colon := strings.LastIndexByte(address, ':')
	if id == "" || colon < 0 {
		return "", peer{}, false
	}
	host, httpPort, err := net.SplitHostPort(address[:colon])
	p := peer{host: host, httpPort: httpPort, raftPort: address[colon+1:]}
	return raft.ServerID(id), p, err == nil && host != "" && isPort(p.httpPort) && isPort(p.raftPort)
}

func isPort(text string) bool {
	port, err := strconv.ParseUint(text, 10, 16)
	return err == nil && port > 0
}
