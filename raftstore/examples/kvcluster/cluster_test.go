package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	nodeEnv = "KVCLUSTER_TEST_NODE"
	// patience only ends a test that has failed.
	patience = time.Minute
)

var client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16}, Timeout: patience}

// TestMain makes the test binary the program, when a test starts it as a node.
func TestMain(m *testing.M) {
	if os.Getenv(nodeEnv) == "" {
		os.Exit(m.Run())
	}
	go func() {
		// Standard input closes when the test's process ends, however it does.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	main()
}

// A process is a node that a test can kill and start again.
type process struct {
	t                       *testing.T
	id, dir, address, peers string
	cmd                     *exec.Cmd
}

type cluster []*process

func startCluster(t *testing.T, size int) (c cluster) {
	var peers []string
	ports := freePorts(t, 2*size)
	for i := range size {
		p := &process{t: t, id: fmt.Sprint("n", i), dir: t.TempDir(), address: fmt.Sprint("127.0.0.1:", ports[2*i])}
		peers = append(peers, fmt.Sprintf("%s=localhost:%d:%d", p.id, ports[2*i], ports[2*i+1]))
		c = append(c, p)
		t.Cleanup(func() {
			p.kill()
			output := p.output()
			if t.Failed() || strings.Contains(output, "DATA RACE") || strings.Contains(output, "panic") {
				t.Errorf("the output of %s:\n%s", p.id, output)
			}
		})
	}
	for i, p := range c {
		// The order of the list must not matter.
		p.peers = strings.Join(append(peers[i:], peers[:i]...), ",")
		p.start()
	}
	return c
}

// freePorts stays below the ephemeral range, or a connection could take a killed node's port.
func freePorts(t *testing.T, count int) (ports []int) {
	for tries := 0; len(ports) < count; tries++ {
		require.Less(t, tries, 1000, "no free ports")
		port := 10_000 + rand.IntN(22_000)
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			defer listener.Close()
			ports = append(ports, port)
		}
	}
	return ports
}

func (p *process) command(extraFlags ...string) *exec.Cmd {
	self, err := os.Executable()
	require.NoError(p.t, err)
	cmd := exec.Command(self, append([]string{
		"-id", p.id, "-dir", p.dir, "-peers", p.peers, "-election-timeout=200ms",
		"-snapshot-interval=50ms", "-snapshot-threshold=100", "-trailing-logs=100",
	}, extraFlags...)...)
	cmd.Env = append(os.Environ(), nodeEnv+"=1", "GORACE=atexit_sleep_ms=0")
	_, err = cmd.StdinPipe()
	require.NoError(p.t, err)
	return cmd
}

func (p *process) start() {
	output, err := os.OpenFile(filepath.Join(p.dir, "output"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(p.t, err)
	defer output.Close()
	cmd := p.command()
	cmd.Stderr = output
	require.NoError(p.t, cmd.Start())
	p.cmd = cmd
	waitFor(p.t, p.id+" to listen", func() bool { return p.status().ID != "" })
}

func (p *process) kill() { cluster{p}.kill() }

// kill signals all before it waits for any.
func (c cluster) kill() {
	for _, p := range c {
		if p.cmd != nil {
			_ = p.cmd.Process.Kill()
		}
	}
	for _, p := range c {
		if p.cmd != nil {
			_ = p.cmd.Wait()
			p.cmd = nil
		}
	}
}

func (p *process) output() string {
	output, _ := os.ReadFile(filepath.Join(p.dir, "output"))
	return string(output)
}

// send returns the code 0 if there is no whole answer.
func (p *process) send(method, path string, body io.Reader, header http.Header) (code int, answer string) {
	request, err := http.NewRequest(method, "http://"+p.address+path, body)
	if err != nil {
		return 0, err.Error()
	}
	request.Header = header
	response, err := client.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(data)
}

func keyPath(key string) string { return "/kv/" + url.PathEscape(key) }

func (p *process) try(method, key, value string) (code int, answer string) {
	return p.send(method, keyPath(key), strings.NewReader(value), nil)
}

func answered(code int) bool { return code != 0 && code != http.StatusServiceUnavailable }

// ask tries until the cluster answers, since a busy machine can cause an election at any time.
func (p *process) ask(method, key, value string) (code int, answer string) {
	waitFor(p.t, "an answer from "+p.id, func() bool {
		code, answer = p.try(method, key, value)
		return answered(code)
	})
	return code, answer
}

func (p *process) getLocal(key string) (code int, answer string) {
	return p.send(http.MethodGet, keyPath(key)+"?local", nil, nil)
}

// status is zero if the node is down.
func (p *process) status() (s status) {
	if code, answer := p.send(http.MethodGet, "/status", nil, nil); code == http.StatusOK {
		require.NoError(p.t, json.Unmarshal([]byte(answer), &s))
	}
	return s
}

// roles waits for a leader, and returns it with the other nodes.
func (c cluster) roles() (leader *process, followers cluster) {
	waitFor(c[0].t, "a leader", func() bool {
		leader, followers = nil, nil
		for _, p := range c {
			if p.status().Role == "Leader" {
				leader = p
			} else {
				followers = append(followers, p)
			}
		}
		return len(followers) == len(c)-1
	})
	return leader, followers
}

func waitFor(t *testing.T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(10 * time.Millisecond) {
		require.Less(t, time.Since(start), patience, "gave up waiting for %s", what)
	}
}
