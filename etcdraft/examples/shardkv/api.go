package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"time"
)

const requestTimeout = 2 * time.Second

func newAPI(n *node) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /kv/{key...}", n.serveKey)
	mux.HandleFunc("PUT /kv/{key...}", n.serveKey)
	mux.HandleFunc("DELETE /kv/{key...}", n.serveKey)
	mux.HandleFunc("GET /status", n.serveStatus)
	mux.HandleFunc("POST /raft", func(w http.ResponseWriter, r *http.Request) {
		if err := n.receive(r.Context(), r.Body); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
	})
	return mux
}

func (n *node) serveKey(w http.ResponseWriter, r *http.Request) {
	key := r.PathValue("key")
	value, err := io.ReadAll(io.LimitReader(r.Body, maxValueSize+1))
	switch {
	case err != nil:
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	case key == "" || len(key) > maxKeySize:
		http.Error(w, fmt.Sprintf("a key has 1 to %d bytes", maxKeySize), http.StatusBadRequest)
		return
	case len(value) > maxValueSize:
		http.Error(w, fmt.Sprintf("a value has at most %d bytes", maxValueSize), http.StatusRequestEntityTooLarge)
		return
	}

	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()
	before, err := n.execute(ctx, command{ID: rand.Uint64(), Method: r.Method, Key: []byte(key), Value: value})
	switch {
	case err != nil:
		http.Error(w, "the key's group has no leader, or is slow: "+err.Error(), http.StatusServiceUnavailable)
	case before.full:
		http.Error(w, fmt.Sprintf("the key's shard is full, with %d keys", maxKeysPerShard), http.StatusInsufficientStorage)
	case before.found:
		w.Header().Set("Content-Type", "application/octet-stream")
		_, _ = w.Write(before.value)
	case r.Method == http.MethodPut:
		w.WriteHeader(http.StatusCreated)
	default:
		http.Error(w, "no such key", http.StatusNotFound)
	}
}

type status struct {
	PID    int           `json:"pid"`
	Groups []groupStatus `json:"groups"`
}

type groupStatus struct {
	Leader            uint64 `json:"leader"`
	Keys              int    `json:"keys"`
	FirstIndex        uint64 `json:"first_index"`
	Applied           uint64 `json:"applied"`
	SnapshotsReceived int    `json:"snapshots_received"`
}

func (n *node) serveStatus(w http.ResponseWriter, r *http.Request) {
	s := status{PID: os.Getpid()}
	err := n.do(r.Context(), func() error {
		for _, g := range n.groups {
			first, _ := g.storage.FirstIndex()
			s.Groups = append(s.Groups, groupStatus{g.raft.BasicStatus().Lead, len(g.shard), first, g.applied, g.snapshotsReceived})
		}
		return nil
	})
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(s)
}
