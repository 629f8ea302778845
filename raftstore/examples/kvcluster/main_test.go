package main

import (
	"io"
	"net/http"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFlags(t *testing.T) {
	const good = "-id a -dir d -peers a=[::1]:1:2,b=localhost:3:4 "
	cfg, err := parseFlags(strings.Fields(good), io.Discard)
	require.NoError(t, err)
	assert.Equal(t, "127.0.0.1", cfg.bind)
	assert.Equal(t, "[::1]:2", cfg.peers["a"].raftAddress())
	assert.Equal(t, "localhost:3", cfg.peers["b"].httpAddress())

	for flags, want := range map[string]string{
		"-dir=":                  "are required",
		"-bind=":                 "-bind is empty",
		"-id c":                  `"c" is not in -peers`,
		"extra":                  `unexpected argument "extra"`,
		"-election-timeout 0":    "at least 5ms",
		"-peers a":               `peer "a" is not`,
		"-peers a=h:1":           `peer "a=h:1" is not`,
		"-peers a=:1:2":          `peer "a=:1:2" is not`,
		"-peers a=h:1:65536":     "ports from 1 to 65535",
		"-peers a=h:1:2,a=h:3:4": `"a" twice`,
		"-peers a=h:1:2,b=h:2:3": `"h:2" twice`,
	} {
		_, err := parseFlags(strings.Fields(good+flags), io.Discard)
		assert.ErrorContains(t, err, want, flags)
	}
}

func TestStopAndRestart(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot send SIGTERM")
	}
	p := startCluster(t, 1)[0]
	code, answer := p.ask(http.MethodPut, "key", "value")
	require.Equal(t, http.StatusNoContent, code, answer)
	require.NoError(t, p.cmd.Process.Signal(syscall.SIGTERM))
	require.NoError(t, p.cmd.Wait())

	output, err := p.command("-id=other", "-peers", strings.Replace(p.peers, p.id, "other", 1)).CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), `belongs to node "n0 of n0=localhost:`)

	p.start()
	_, answer = p.ask(http.MethodGet, "key", "")
	require.Equal(t, "value", answer)
}
