package main

import (
	"net"
	"os"
	"time"

	"github.com/hashicorp/raft"
)

const (
	pooledConnections = 3
	peerTimeout       = 5 * time.Second
)

// listenForPeers is raft.NewTCPTransport, but that one insists on advertising an IP address. Here
// nodes go by host name, looked up at each dial, so they may come back at another address.
func listenForPeers(bind string, self peer) (*raft.NetworkTransport, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(bind, self.raftPort))
	if err != nil {
		return nil, err
	}
	stream := namedStream{Listener: listener, name: namedAddress(self.raftAddress())}
	return raft.NewNetworkTransport(stream, pooledConnections, peerTimeout, os.Stderr), nil
}

type namedStream struct {
	net.Listener
	name namedAddress
}

func (s namedStream) Addr() net.Addr { return s.name }

func (namedStream) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	return net.DialTimeout("tcp", string(address), timeout)
}

type namedAddress string

func (namedAddress) Network() string  { return "tcp" }
func (a namedAddress) String() string { return string(a) }
