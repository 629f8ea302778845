package main

import (
	"errors"
	"fmt"
	"net"
	"os/user"

	"golang.org/x/sys/unix"
)

// requirePeer checks who runs the server behind a socket.
func requirePeer(conn *net.UnixConn, name string) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var peer *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := errors.Join(controlErr, err); err != nil {
		return fmt.Errorf("requirepeer: %w", err)
	}
	account, err := user.LookupId(fmt.Sprint(peer.Uid))
	if err != nil {
		return fmt.Errorf("requirepeer: %w", err)
	}
	if account.Username != name {
		return fmt.Errorf("requirepeer is %q, but the server runs as %q", name, account.Username)
	}
	return nil
}
