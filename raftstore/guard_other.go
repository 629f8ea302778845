//go:build !(linux || darwin || freebsd)

package raftstore

func guard(string) (release func(), err error) { return func() {}, nil }
