//go:build unix

package main

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOneCommandRunsTheCluster(t *testing.T) {
	t.Parallel()
	cmd := exec.Command(os.Args[0], "-dir", t.TempDir(), "-port", "0")
	cmd.Stderr = os.Stderr
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	defer func() {
		assert.NoError(t, cmd.Process.Signal(os.Interrupt))
		assert.NoError(t, cmd.Wait())
	}()
	var addresses [nodeCount]string
	for i := range addresses {
		_, err := fmt.Fscanf(stdout, fmt.Sprintf("node %d: http://%%s\n", i+1), &addresses[i])
		require.NoError(t, err)
	}

	const path = "/kv/%FF%2F%00"
	value := strings.Repeat("\xff", maxValueSize)
	eventually(t, "the write", func() bool {
		code, _ := request(http.MethodPut, "http://"+addresses[0]+path, value)
		return code == http.StatusCreated || code == http.StatusOK
	})
	require.NoError(t, syscall.Kill(statusOf(t, addresses[1]).PID, syscall.SIGKILL))
	var got string
	eventually(t, "the restart", func() bool {
		var code int
		code, got = request(http.MethodGet, "http://"+addresses[1]+path, "")
		return code != 0 && code != http.StatusServiceUnavailable
	})
	require.Equal(t, value, got)
	eventually(t, "the key to be deleted", func() bool {
		code, _ := request(http.MethodDelete, "http://"+addresses[2]+path, "")
		return code == http.StatusNotFound
	})

	for _, bad := range []struct {
		method, path, body string
		code               int
		cause              string
	}{
		{http.MethodPut, "/kv/", "", 400, "a key has 1 to 256 bytes"},
		{http.MethodPut, "/kv/" + strings.Repeat("k", maxKeySize+1), "", 400, "a key has 1 to 256 bytes"},
		{http.MethodPut, path, value + "!", 413, "at most 4096 bytes"},
		{http.MethodPost, "/raft", "hello", 400, "not a batch of raft messages"},
	} {
		code, body := request(bad.method, "http://"+addresses[0]+bad.path, bad.body)
		assert.Equal(t, bad.code, code)
		assert.Contains(t, body, bad.cause)
	}
}

func TestBadCommandLines(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))

	for cause, args := range map[string][]string{
		"unexpected argument":    {"start"},
		"-dir is empty":          {"-dir", ""},
		"must be at least 1":     {"-snapshot-every", "0"},
		"leave out -node":        {"-node", "1"},
		"address already in use": {"-port", fmt.Sprint(taken.Addr().(*net.TCPAddr).Port)},
		"not a directory":        {"-dir", file},
	} {
		output, err := exec.Command(os.Args[0], append([]string{"-dir", t.TempDir(), "-port", "0"}, args...)...).CombinedOutput()
		assert.EqualError(t, err, "exit status 1")
		assert.Contains(t, string(output), cause)
	}
}
