package main

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// patience bounds each wait. Only a failure uses it up.
const patience = time.Minute

// TestMain makes the processes that the tests start run the program.
func TestMain(m *testing.M) {
	const variable = "SHARDKV_TEST_CHILD"
	if os.Getenv(variable) != "" {
		main()
		return
	}
	// A race has to end a child at once, as one that is killed reports nothing.
	if os.Setenv(variable, "1") != nil || os.Setenv("GORACE", "halt_on_error=1 atexit_sleep_ms=0") != nil {
		os.Exit(1)
	}
	m.Run()
}

var client = &http.Client{Timeout: patience, Transport: &http.Transport{MaxIdleConnsPerHost: 32}}

// request returns 0 and the error's text if there was no answer.
func request(method, url, body string) (code int, answer string) {
	r, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
	response, err := client.Do(r)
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

func statusOf(t *testing.T, address string) (s status) {
	t.Helper()
	var code int
	var body string
	eventually(t, "a status", func() bool {
		code, body = request(http.MethodGet, "http://"+address+"/status", "")
		return code == http.StatusOK
	})
	require.NoError(t, json.Unmarshal([]byte(body), &s))
	require.Len(t, s.Groups, groupCount)
	return s
}

// eventually, unlike testify's, calls done on the test's goroutine, so done may fail the test.
func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}
