//go:build linux

package main

import (
	"crypto/tls"
	"maps"
	"testing"

	"github.com/stretchr/testify/require"
)

// Nothing in this file connects.

func TestConnectionStringSyntax(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]conninfo{
		"sales":                            {},
		" a=1\tb = 2\nc='' d= ":            {"a": "1", "b": "2"},
		`a='x \'\\ y'b=p\ q c=it's d=end\`: {"a": `x '\ y`, "b": "p q", "c": "it's", "d": "end"},
		"a= b=2":                           {"a": "b=2"},
		"a=\xff\\\xfe":                     {"a": "\xff\xfe"},
		"requiressl=1 sslmode=allow":       {"sslmode": "allow"},
		"sslmode=require requiressl=0":     {"sslmode": "prefer"},
		"postgres://":                      {},
		"postgres://u:p:?%40@[::1]:1,h/db": {"user": "u", "password": "p:?@", "host": "::1,h", "port": "1,"},
		"postgresql://h?a=1+%202&host=i&":  {"host": "i", "a": "1+ 2"},
		"postgresql://:1/d@b?ssl=true":     {"port": "1", "sslmode": "require"},
	} {
		got, err := parseConninfo(text)
		require.NoError(t, err, text)
		maps.DeleteFunc(got, func(_, value string) bool { return value == "" })
		require.Equal(t, want, got, text)
		require.Equal(t, want, must(parseConninfo(got.quote())), text)
	}
	for _, text := range []string{
		"a=1 b", "a b=1", "=1", "a='1", `a='1\'`, "postgres://[::1", "postgres://[::1]x", "postgres://h?a", "postgres://h?a=%z",
		"postgres://h?a%3D1%20sslmode=disable",
	} {
		_, err := parseServer(text, nil)
		require.ErrorIs(t, err, errSyntax, text)
	}
}

func TestUnsupportedSettingsAreRefusedByName(t *testing.T) {
	dir := t.TempDir()
	for key, variable := range map[string]string{
		"gssencmode": "PGGSSENCMODE", "target_session_attrs": "PGTARGETSESSIONATTRS", "sslnegotiation": "PGSSLNEGOTIATION",
		"load_balance_hosts": "PGLOADBALANCEHOSTS", "channel_binding": "PGCHANNELBINDING", "require_auth": "PGREQUIREAUTH",
		"sslcertmode": "PGSSLCERTMODE", "max_protocol_version": "PGMAXPROTOCOLVERSION", "hostaddr": "PGHOSTADDR",
		"sslkeylogfile": "", "scram_client_key": "", "scram_server_key": "",
		"oauth_issuer": "", "oauth_client_id": "", "oauth_client_secret": "", "oauth_scope": "",
	} {
		t.Run(key, func(t *testing.T) {
			write(t, dir, "pg_service.conf", []byte("[s]\n"+key+"=odd\n"))
			t.Setenv("PGSYSCONFDIR", dir)
			for _, text := range []string{key + "=odd", "postgres://?" + key + "=odd", "service=s"} {
				_, err := parseServer(text, nil)
				require.ErrorContains(t, err, key)
			}
			if variable != "" {
				t.Setenv(variable, "odd")
				_, err := parseServer("", nil)
				require.ErrorContains(t, err, key)
			}
		})
	}
}

func TestTLSSettingsReachEachHost(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	const hosts = "host=a.invalid,/socket,b.invalid sslmode=require "
	server := must(parseServer(hosts+"sslnegotiation=direct", nil))
	require.Equal(t, "direct", server.SSLNegotiation)
	require.Equal(t, "a.invalid", server.TLSConfig.ServerName)
	require.Equal(t, "b.invalid", server.Fallbacks[1].TLSConfig.ServerName)
	require.ErrorContains(t, server.TLSConfig.VerifyConnection(tls.ConnectionState{}), "sslnegotiation")
	require.NoError(t, server.TLSConfig.VerifyConnection(tls.ConnectionState{NegotiatedProtocol: "postgresql"}))
	require.Empty(t, must(parseServer(hosts+"sslmode=verify-full sslsni=0", nil)).TLSConfig.ServerName)
}
