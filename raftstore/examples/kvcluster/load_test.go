package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const writers = 4

// A load writes through random nodes, and remembers what they acknowledged.
type load struct {
	t       *testing.T
	cluster cluster
	stop    func()

	mu   sync.Mutex
	kept map[string]bool // false for a key that was deleted
}

func valueOf(key string) string { return "\x00\xff value of " + key }

func startLoad(t *testing.T, c cluster) *load {
	ctx, cancel := context.WithCancel(t.Context())
	var group sync.WaitGroup
	l := &load{t: t, cluster: c, kept: make(map[string]bool), stop: func() { cancel(); group.Wait() }}
	t.Cleanup(l.stop)
	for writer := range writers {
		group.Go(func() {
			for n := 0; ctx.Err() == nil && !t.Failed(); n++ {
				if !l.exercise(fmt.Sprintf("\xfe%d/%d", writer, n), n) {
					time.Sleep(5 * time.Millisecond) // leaves the cores to the election
				}
			}
		})
	}
	return l
}

// exercise puts a new key, then may delete it or read it back. A write without an answer may take
// effect at any later time, so nothing is expected of its key.
func (l *load) exercise(key string, n int) bool {
	if !l.write(http.MethodPut, key, valueOf(key)) {
		return false
	}
	keep := n%5 != 0
	if !keep && !l.write(http.MethodDelete, key, "") {
		return false
	}
	l.mu.Lock()
	l.kept[key] = keep
	l.mu.Unlock()
	if n%3 == 0 {
		if code, answer := l.anyNode().try(http.MethodGet, key, ""); answered(code) {
			assert.True(l.t, matches(key, keep, code, answer), "a stale read of %q: %d %q", key, code, answer)
		}
	}
	return true
}

func matches(key string, kept bool, code int, answer string) bool {
	if kept {
		return code == http.StatusOK && answer == valueOf(key)
	}
	return code == http.StatusNotFound
}

func (l *load) anyNode() *process { return l.cluster[rand.IntN(len(l.cluster))] }

func (l *load) write(method, key, value string) bool {
	code, answer := l.anyNode().try(method, key, value)
	return answered(code) && assert.Equal(l.t, http.StatusNoContent, code, answer)
}

func (l *load) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.kept)
}

// advance waits for more writes to be acknowledged.
func (l *load) advance() {
	goal := l.count() + 50
	waitFor(l.t, "writes", func() bool { return l.count() >= goal })
}

// verify ends the load, and looks for every acknowledged write in each node's own state.
func (l *load) verify() {
	l.stop()
	code, answer := l.cluster[0].ask(http.MethodPut, "last", "")
	require.Equal(l.t, http.StatusNoContent, code, answer)
	for _, p := range l.cluster {
		waitFor(l.t, p.id+" to apply the last write", func() bool {
			code, _ := p.getLocal("last")
			return code == http.StatusOK
		})
	}
	var group sync.WaitGroup
	for _, p := range l.cluster {
		group.Go(func() {
			for key, kept := range l.kept {
				code, answer := p.getLocal(key)
				if !assert.True(l.t, matches(key, kept, code, answer), "%s lost a write to %q: %d %q", p.id, key, code, answer) {
					return
				}
			}
		})
	}
	group.Wait()
	l.t.Logf("checked %d keys on every node", len(l.kept))
}
