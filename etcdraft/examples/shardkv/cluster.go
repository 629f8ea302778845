package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"strings"
	"time"
)

const restartDelay = 2 * time.Second

// member is a node as the process that starts it sees it. That process owns
// the node's socket, so that nothing else can take the port while the node is down.
type member struct {
	id      uint64
	address string
	socket  *os.File
	args    []string

	process *exec.Cmd
	stdin   io.Closer
}

// newCluster takes the ports, and starts nothing.
func newCluster(cfg config, firstPort int) ([]*member, error) {
	var members []*member
	var addresses []string
	for i := range nodeCount {
		address := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}
		if firstPort != 0 {
			address.Port = firstPort + i
		}
		listener, err := net.ListenTCP("tcp", address)
		if err != nil {
			return nil, fmt.Errorf("%w; choose other ports with -port", err)
		}
		socket, err := listener.File()
		_ = listener.Close() // the file keeps the socket open
		if err != nil {
			return nil, err
		}
		addresses = append(addresses, listener.Addr().String())
		members = append(members, &member{id: uint64(i + 1), address: addresses[i], socket: socket})
	}
	for _, m := range members {
		m.args = []string{
			"-node", fmt.Sprint(m.id), "-peers", strings.Join(addresses, ","),
			"-dir", cfg.dir, "-snapshot-every", fmt.Sprint(cfg.snapshotEvery),
		}
	}
	return members, nil
}

func (m *member) start() error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	m.process = exec.Command(program, m.args...)
	m.process.Stderr, m.process.ExtraFiles = os.Stderr, []*os.File{m.socket}
	if m.stdin, err = m.process.StdinPipe(); err != nil {
		return err
	}
	return m.process.Start()
}

// hangUp closes the connections that reach a dead node's socket, so that callers don't wait. Close the result before start.
func (m *member) hangUp() (io.Closer, error) {
	listener, err := net.FileListener(m.socket)
	if err != nil {
		return nil, err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	return listener, nil
}

// supervise runs the node until ctx ends. It restarts one that a signal has killed, but not one that has failed.
func (m *member) supervise(ctx context.Context) error {
	for ctx.Err() == nil {
		if err := m.start(); err != nil {
			return err
		}
		stdin := m.stdin
		forget := context.AfterFunc(ctx, func() { _ = stdin.Close() })
		err := m.process.Wait()
		forget()
		if err == nil {
			return nil
		} else if m.process.ProcessState.ExitCode() != -1 {
			return fmt.Errorf("node %d: %w", m.id, err)
		}
		log.Printf("node %d: %v; restarting it in %v", m.id, err, restartDelay)
		hangingUp, err := m.hangUp()
		if err != nil {
			return err
		}
		select {
		case <-time.After(restartDelay):
		case <-ctx.Done():
		}
		_ = hangingUp.Close()
	}
	return nil
}
