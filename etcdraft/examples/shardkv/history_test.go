package main

import (
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"
)

// call is a GET, or a PUT of a value that no other call has. Both return what the key held, with "" for nothing.
type call struct {
	key, put, held string
	answered       bool
	start, end     time.Duration
}

// history makes calls and records them.
type history struct {
	began time.Time

	mu       sync.Mutex
	calls    []call
	answered int
}

func (h *history) call(address, key, put string) bool {
	method := http.MethodGet
	if put != "" {
		method = http.MethodPut
	}
	c := call{key: key, put: put, start: time.Since(h.began)}
	code, body := request(method, "http://"+address+"/kv/"+key, put)
	c.end = time.Since(h.began)
	c.answered = code == http.StatusOK || code == http.StatusCreated || code == http.StatusNotFound
	if code == http.StatusOK {
		c.held = body
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls = append(h.calls, c)
	if c.answered {
		h.answered++
	}
	return c.answered
}

func (h *history) answers() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.answered
}

var register = porcupine.Model{
	Init: func() any { return "" },
	Step: func(state, input, _ any) (bool, any) {
		c := input.(call)
		possible := !c.answered || c.held == state
		if c.put != "" {
			state = c.put
		}
		return possible, state
	},
}

// check is for when the calls have ended. It returns an error for the first key whose calls are not linearizable.
func (h *history) check() error {
	seen := map[string]bool{}
	for _, c := range h.calls {
		seen[c.held] = true
	}
	byKey := map[string][]porcupine.Operation{}
	for _, c := range h.calls {
		if !c.answered {
			// Such a PUT may take effect at any later time. If nobody saw its value it can come last, and need not slow the search.
			if c.put == "" || !seen[c.put] {
				continue
			}
			c.end = math.MaxInt64
		}
		byKey[c.key] = append(byKey[c.key], porcupine.Operation{Input: c, Call: int64(c.start), Return: int64(c.end)})
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		if verdict := porcupine.CheckOperationsTimeout(register, byKey[key], patience); verdict != porcupine.Ok {
			return fmt.Errorf("the %d calls on %q are not found linearizable: %s", len(byKey[key]), key, verdict)
		}
	}
	return nil
}

func TestCheckTellsALostWriteFromAnUnansweredOne(t *testing.T) {
	for _, answered := range []bool{false, true} {
		h := history{calls: []call{
			{key: "k", put: "a", answered: answered, start: 1, end: 2},
			{key: "k", held: "", answered: true, start: 3, end: 4},
			{key: "k", held: "a", answered: true, start: 5, end: 6},
		}}
		if answered {
			require.ErrorContains(t, h.check(), "Illegal")
		} else {
			require.NoError(t, h.check())
		}
	}
}
