package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hashicorp/raft"
)

const (
	maxKeySize     = 1 << 10
	maxValueSize   = 1 << 20
	requestTimeout = 5 * time.Second

	forwardedHeader = "Kvcluster-Forwarded"
)

type api struct {
	node  *node
	id    raft.ServerID
	peers map[raft.ServerID]peer
	// A bare transport follows no redirect and uses no proxy, so it reaches only the peers.
	toLeader *http.Transport
}

func newAPI(n *node, cfg config) *api {
	toLeader := &http.Transport{MaxIdleConnsPerHost: 64, IdleConnTimeout: 10 * time.Second}
	return &api{node: n, id: cfg.id, peers: cfg.peers, toLeader: toLeader}
}

// ServeHTTP routes by hand, because http.ServeMux would rewrite keys such as "a//b" and "..".
func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	key, isKey := strings.CutPrefix(r.URL.Path, "/kv/")
	switch {
	case r.URL.Path == "/status" && r.Method == http.MethodGet:
		a.serveStatus(w)
	case !isKey:
		http.Error(w, "there are only GET /status and /kv/KEY", http.StatusNotFound)
	case r.Method != http.MethodGet && r.Method != http.MethodPut && r.Method != http.MethodDelete:
		w.Header().Set("Allow", "GET, PUT, DELETE")
		http.Error(w, "a key takes GET, PUT or DELETE", http.StatusMethodNotAllowed)
	case key == "" || len(key) > maxKeySize:
		http.Error(w, fmt.Sprintf("a key has 1 to %d bytes, not %d", maxKeySize, len(key)), http.StatusBadRequest)
	case r.URL.RawQuery == "local" && r.Method == http.MethodGet:
		a.serveValue(w, key)
	case r.URL.RawQuery != "" || r.URL.ForceQuery:
		http.Error(w, "the only query is ?local, on GET; write a key's ? as %3F", http.StatusBadRequest)
	default:
		a.serveKey(w, r, key)
	}
}

func (a *api) serveKey(w http.ResponseWriter, r *http.Request, key string) {
	value, ok := readValue(w, r)
	if !ok {
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()

	var err error
	switch _, leader := a.node.raft.LeaderWithID(); {
	case leader != a.id && r.Header.Get(forwardedHeader) != "":
		// One hop at most, or nodes that disagree about the leader would pass it round.
		err = errors.New("the leader has changed")
	case leader != a.id:
		err = a.forward(ctx, w, leader, r.Method, key, value)
	case r.Method == http.MethodGet:
		if err = a.node.catchUp(ctx); err == nil {
			a.serveValue(w, key)
		}
	default:
		c := change{op: opPut, key: key, value: value}
		if r.Method == http.MethodDelete {
			c = change{op: opDelete, key: key}
		}
		if err = a.node.write(ctx, c); err == nil {
			w.WriteHeader(http.StatusNoContent)
		}
	}
	if err != nil {
		w.Header().Set("Retry-After", "1")
		http.Error(w, fmt.Sprintf("%v; try again", err), http.StatusServiceUnavailable)
	}
}

// readValue answers the request itself if it fails.
func readValue(w http.ResponseWriter, r *http.Request) (string, bool) {
	value, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxValueSize))
	if tooLarge := new(http.MaxBytesError); errors.As(err, &tooLarge) {
		http.Error(w, fmt.Sprintf("a value has at most %d bytes", maxValueSize), http.StatusRequestEntityTooLarge)
	} else if err != nil {
		http.Error(w, fmt.Sprintf("reading the value: %v", err), http.StatusBadRequest)
	}
	return string(value), err == nil
}

func (a *api) serveValue(w http.ResponseWriter, key string) {
	value, ok := a.node.state.get(key)
	if !ok {
		http.Error(w, fmt.Sprintf("no key %q", key), http.StatusNotFound)
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	_, _ = io.WriteString(w, value) // a client that has gone needs no answer
}

// forward relays the leader's answer, or writes nothing and returns an error.
func (a *api) forward(ctx context.Context, w http.ResponseWriter, leader raft.ServerID, method, key, value string) error {
	to, ok := a.peers[leader]
	if !ok {
		return errors.New("no leader is known")
	}
	target := url.URL{Scheme: "http", Host: to.httpAddress(), Path: "/kv/" + key}
	request, err := http.NewRequestWithContext(ctx, method, target.String(), strings.NewReader(value))
	if err != nil {
		return err
	}
	request.Header.Set(forwardedHeader, "1")
	response, err := a.toLeader.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("asking the leader %s: %w", leader, err)
	}
	defer func() { _ = response.Body.Close() }()
	// Reading it all first keeps a leader that dies midway from passing for a shorter value.
	body, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxValueSize))
	if err != nil {
		return fmt.Errorf("hearing from the leader %s: %w", leader, err)
	}
	for _, name := range []string{"Content-Type", "Retry-After"} {
		w.Header()[name] = response.Header[name]
	}
	w.WriteHeader(response.StatusCode)
	_, _ = w.Write(body)
	return nil
}

// status is one node's own view. The indexes bound its log, and are 0 if that is empty.
type status struct {
	ID         raft.ServerID `json:"id"`
	Role       string        `json:"role"`
	Leader     raft.ServerID `json:"leader"`
	Keys       int           `json:"keys"`
	FirstIndex uint64        `json:"first_index"`
	LastIndex  uint64        `json:"last_index"`
}

func (a *api) serveStatus(w http.ResponseWriter) {
	s := status{ID: a.id, Role: a.node.raft.State().String(), Keys: a.node.state.size()}
	_, s.Leader = a.node.raft.LeaderWithID()
	if first, next := a.node.store.Log().Bounds(); first != next {
		s.FirstIndex, s.LastIndex = first, next-1
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(s)
}
