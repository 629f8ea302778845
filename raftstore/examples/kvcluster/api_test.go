package main

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPI(t *testing.T) {
	c := startCluster(t, 3)
	var everyByte []byte
	for b := range 256 {
		everyByte = append(everyByte, byte(b))
	}
	longestKey, longestValue := strings.Repeat("\xff", maxKeySize), strings.Repeat("v", maxValueSize)
	pairs := []pair{
		{string(everyByte), string(everyByte)}, {longestKey, longestValue},
		{"empty", ""}, {"..", "dots"}, {"/a//b/", "slashes"}, {"%41?local", "<html>"},
	}
	_, followers := c.roles()
	for _, p := range pairs {
		code, answer := followers[0].ask(http.MethodPut, p.Key, p.Value)
		require.Equal(t, http.StatusNoContent, code, answer)
		for _, node := range c {
			code, answer = node.ask(http.MethodGet, p.Key, "")
			require.Equal(t, http.StatusOK, code, answer)
			require.Equal(t, p.Value, answer)
		}
		code, answer = followers[1].ask(http.MethodDelete, p.Key, "")
		require.Equal(t, http.StatusNoContent, code, answer)
		code, _ = followers[0].ask(http.MethodGet, p.Key, "")
		require.Equal(t, http.StatusNotFound, code)
	}

	for _, bad := range []struct {
		method, path, value string
		code                int
		answer              string
	}{
		{http.MethodPut, "/kv/", "", http.StatusBadRequest, "1 to 1024 bytes, not 0"},
		{http.MethodPut, keyPath(longestKey + "k"), "", http.StatusBadRequest, "1 to 1024 bytes, not 1025"},
		{http.MethodPut, "/kv/k", longestValue + "v", http.StatusRequestEntityTooLarge, "at most 1048576 bytes"},
		{http.MethodPut, "/kv/k?local", "", http.StatusBadRequest, "%3F"},
		{http.MethodPut, "/kv/k?", "", http.StatusBadRequest, "%3F"},
		{http.MethodPost, "/kv/k", "", http.StatusMethodNotAllowed, "GET, PUT or DELETE"},
		{http.MethodGet, "/k", "", http.StatusNotFound, "/kv/KEY"},
	} {
		code, answer := c[0].send(bad.method, bad.path, strings.NewReader(bad.value), nil)
		assert.Equal(t, bad.code, code, answer)
		assert.Contains(t, answer, bad.answer)
	}
	code, _ := c[0].ask(http.MethodGet, "k", "")
	assert.Equal(t, http.StatusNotFound, code, "a refused write took effect")

	waitFor(t, "a follower to refuse a second hop", func() bool {
		_, followers := c.roles()
		code, answer := followers[0].send(http.MethodGet, "/kv/k", nil, http.Header{forwardedHeader: {"1"}})
		return code == http.StatusServiceUnavailable && strings.Contains(answer, "the leader has changed")
	})
}
