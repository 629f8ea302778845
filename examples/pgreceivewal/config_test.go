//go:build linux

package main

import (
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/walfile"
)

func TestFlags(t *testing.T) {
	want := config{dir: "d", slot: "s", end: 0xA_0000000B, statusInterval: 3 * time.Second, method: walfile.Msync, noLoop: true, verbose: true}
	for _, args := range []string{
		"-D d -Ss -E A/b -s 3 -nvw --method msync",
		"--directory=d --slot s --endpos=A/B --status-interval=3 --no-loop --verbose --no-password --synchronous --method=msync",
	} {
		got, err := parseConfig(strings.Fields(args), io.Discard)
		require.NoError(t, err)
		got.server = nil
		require.Equal(t, want, got)
	}
	got, err := parseConfig([]string{"-Dd"}, io.Discard)
	require.NoError(t, err)
	require.Equal(t, config{dir: "d", statusInterval: 10 * time.Second, server: got.server}, got)
}

// These settings are only parsed: nothing connects.
func TestFlagsBeatTheConnectionStringAndThatTheEnvironment(t *testing.T) {
	t.Setenv("PGHOST", "/env")
	t.Setenv("PGPORT", "1")
	t.Setenv("PGUSER", "env")
	flags := []string{"-h", "/flag", "-p", "3", "-U", `a '\&+ b`}
	const flagged = `/flag 3 a '\&+ b pg_receivewal`
	for _, test := range []struct {
		dbname string
		flags  []string
		want   string
	}{
		{"", nil, "/env 1 env pg_receivewal"},
		{"sales", nil, "/env 1 env pg_receivewal"},
		{"port=2 application_name=mine", nil, "/env 2 env mine"},
		{"host=/string user='a b' dbname=sales replication=database", nil, "/string 1 a b pg_receivewal"},
		{"postgres://uri@%2Furi:2/sales", nil, "/uri 2 uri pg_receivewal"},
		{"postgresql:///sales?host=/uri&application_name=mine", nil, "/uri 1 env mine"},
		{"postgresql://", nil, "/env 1 env pg_receivewal"},
		{"", flags, flagged},
		{"host=/string port=2 user=string", flags, flagged},
		{"port=2 application_name=", nil, "/env 2 env pg_receivewal"},
		{"port=2 application_name = ", flags, flagged},
		{"application_name = a=", nil, "/env 1 env a="},
		{"postgres://uri@%2Furi:2/sales", flags, flagged},
		{"postgres:///?host=/uri&port=2&user=uri", flags, flagged},
		{"postgres:///sales?", flags, flagged},
		{"postgres:///sales?port=2&", flags, flagged},
		{"postgres://uri:a?b@%2Furi", flags, flagged},
	} {
		t.Run(test.dbname, func(t *testing.T) {
			cfg, err := parseConfig(append([]string{"-Dd", "-d", test.dbname}, test.flags...), io.Discard)
			require.NoError(t, err)
			s := cfg.server
			require.Equal(t, test.want, fmt.Sprintf("%s %d %s %s", s.Host, s.Port, s.User, s.RuntimeParams["application_name"]))
			require.Equal(t, "replication", s.Database)
			require.Equal(t, "true", s.RuntimeParams["replication"])
		})
	}
}

func TestHelp(t *testing.T) {
	var stdout, stderr strings.Builder
	require.Zero(t, run(t.Context(), []string{"--help"}, &stdout, &stderr))
	require.Contains(t, stdout.String(), "--status-interval seconds")
	require.Empty(t, stderr.String())
}

func TestBadInput(t *testing.T) {
	t.Parallel()
	dir, other := t.TempDir(), privateDir(t, "")
	write(t, other, "file", nil)
	for _, test := range []struct {
		args   []string
		status int
		cause  string
	}{
		{[]string{"-D", ""}, 2, "--directory is missing"},
		{[]string{"extra"}, 2, "unexpected argument"},
		{[]string{"postgres://me:hidden@/"}, 2, "unexpected argument"},
		{[]string{"-d", "password = hidden connect_timeout=5s"}, 2, "connect_timeout"},
		{[]string{"-d", "keepalives_idle=soon"}, 2, "keepalives_idle"},
		{[]string{"-d", "gssencmode=require"}, 2, "gssencmode"},
		{[]string{"--quick"}, 2, "unknown flag: --quick"},
		{[]string{"--compress=lz4"}, 2, `"lz4" is not supported`},
		{[]string{"-Z", "zstd:3"}, 2, `"zstd" is not supported`},
		{[]string{"-Z1", "--method=pmem_drain"}, 2, "--method pmem_drain cannot write compressed files"},
		{[]string{"--slot"}, 2, "needs an argument"},
		{[]string{"--slot", `a" b`}, 2, "--slot"},
		{[]string{"--slot", strings.Repeat("a", 64)}, 2, "--slot"},
		{[]string{"--endpos=12"}, 2, "--endpos"},
		{[]string{"--endpos=0/0"}, 2, "--endpos"},
		{[]string{"--endpos=0/1x"}, 2, "--endpos"},
		{[]string{"--endpos=0/100000000"}, 2, "--endpos"},
		{[]string{"-s", "-1"}, 2, "--status-interval"},
		{[]string{"--method=quick"}, 2, "quick"},
		{[]string{"-p", "70000"}, 2, "port"},
		{[]string{"-d", "password=hidden connect_timeout=soon"}, 2, "connect_timeout"},
		{[]string{"-d", "postgres://me:hidden@/?connect_timeout=soon"}, 2, "connect_timeout"},
		{[]string{"-d", "target_session_attrs=primary"}, 2, "target_session_attrs can only be"},
		{[]string{"-d", "user='open"}, 2, "cannot parse"},
		{[]string{"-D", filepath.Join(other, "missing")}, 1, "missing: no such file"},
		{[]string{"-D", filepath.Join(other, "file")}, 1, "not a directory"},
		{[]string{"--method=pmem_drain"}, 1, "pmem"},
		{nil, 1, other + "/.s.PGSQL.5432"},
	} {
		var stdout, stderr strings.Builder
		status := run(t.Context(), append([]string{"-D", dir, "-h", other}, test.args...), &stdout, &stderr)
		require.Equal(t, test.status, status, "%q: %s", test.args, &stderr)
		require.Contains(t, stderr.String(), test.cause)
		require.NotContains(t, stderr.String(), "hidden")
		require.Empty(t, stdout.String())
		require.Empty(t, list(t, dir))
	}
}

func TestClientSettingsReachTheSocketAndNotTheServer(t *testing.T) {
	t.Parallel()
	server, err := parseServer("keepalives_idle=7 tcp_user_timeout=1234 gssencmode=prefer sslcompression=0", map[string]string{})
	require.NoError(t, err)
	require.Equal(t, map[string]string{"application_name": "pg_receivewal", "replication": "true"}, server.RuntimeParams)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	conn := must(server.DialFunc(t.Context(), "tcp", listener.Addr().String()))
	defer conn.Close()
	require.NoError(t, must(conn.(*net.TCPConn).SyscallConn()).Control(func(fd uintptr) {
		require.Equal(t, 7, must(unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPIDLE)))
		require.Equal(t, 1234, must(unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT)))
	}))
}
