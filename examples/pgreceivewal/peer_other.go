//go:build !linux

package main

import (
	"errors"
	"net"
)

func requirePeer(*net.UnixConn, string) error {
	return errors.New("requirepeer is supported only on Linux")
}
