// Package boltcheck tests raftstore beside raft-boltdb. It is a module of its own, as go mod tidy would
// otherwise need raft-boltdb in every importer's module, where it builds only with raft 1.7.
package boltcheck
