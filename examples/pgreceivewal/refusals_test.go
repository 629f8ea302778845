//go:build linux

package main

import (
	"crypto/tls"
	"io"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASlotThatHasLostItsWALEndsIt(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	f.launch("--slot=s")
	f.accept()
	for range 2 {
		f.answer(`READ_REPLICATION_SLOT "s"`, "physical", "", "")
	}
	f.expect(`START_REPLICATION SLOT "s" PHYSICAL ` + fakeStart.String() + " TIMELINE 1")
	f.send(&pgproto3.ErrorResponse{Severity: "ERROR", Code: "55000", Message: `can no longer access replication slot "s"`})
	f.requireFailure("can no longer access")
	assert.Contains(t, f.stderr.String(), "--drop-slot")
}

func TestASynchronousStandbySyncsDespiteNoSync(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	f.standbys = "FIRST 1 (other, pg_receivewal)"
	f.launch("--no-sync")
	f.stream(0)
	f.store(0, 100)
}

func TestNamesStandby(t *testing.T) {
	for setting, want := range map[string]bool{
		``: false, `ab, b`: false, `"a b"`: false, `"`: false, `""`: false,
		`a`: true, `*`: true, `b,A`: true, `ANY 2 (b, "a")`: true,
	} {
		assert.Equal(t, want, namesStandby(setting, "a"), setting)
	}
	assert.True(t, namesStandby(`"a, ""b"""`, `a, "b"`))
}

// askPasswordOf plays a server on one connection, and returns the password that it is sent. It has no TLS if config is nil.
func askPasswordOf(conn net.Conn, config *tls.Config) string {
	defer conn.Close()
	backend := pgproto3.NewBackend(conn, conn)
	message, err := backend.ReceiveStartupMessage()
	if _, asksForTLS := message.(*pgproto3.SSLRequest); asksForTLS {
		if config == nil {
			_, _ = io.WriteString(conn, "N")
			return askPasswordOf(conn, nil)
		}
		_, _ = io.WriteString(conn, "S")
		return askPasswordOf(tls.Server(conn, config), nil)
	}
	if err != nil {
		return ""
	}
	backend.Send(&pgproto3.AuthenticationCleartextPassword{})
	_ = backend.Flush()
	message, _ = backend.Receive()
	backend.Send(&pgproto3.ErrorResponse{Severity: "FATAL", Code: "28P01"})
	_ = backend.Flush()
	if password, ok := message.(*pgproto3.PasswordMessage); ok {
		return password.Password
	}
	return ""
}

func TestAPasswordGoesOnlyWhereTheRootCertificateAllows(t *testing.T) {
	root, home := issue(nil, "root", true), t.TempDir()
	write(t, home, "root.crt", []byte(root.pem()))
	t.Setenv("HOME", home)
	signedBy := func(issuer *identity) *tls.Config {
		leaf := issue(issuer, serverName, false)
		return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{leaf.Raw}, PrivateKey: leaf.key}}}
	}
	for _, test := range []struct {
		name, mode string
		server     *tls.Config
		sent       bool
	}{
		{"trusted", "", signedBy(root), true},
		{"rejected", "", signedBy(nil), false},
		{"rejected, prefer", "sslmode=prefer", signedBy(nil), false},
		{"no TLS", "", nil, false},
		{"no TLS, prefer", "sslmode=prefer", nil, true},
	} {
		t.Run(test.name, func(t *testing.T) {
			listener := must(net.Listen("tcp", "127.0.0.1:0"))
			passwords := make(chan string)
			go func() {
				var all string
				for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
					all += askPasswordOf(conn, test.server)
				}
				passwords <- all
			}()
			_, port, _ := net.SplitHostPort(listener.Addr().String())
			settings := "host=127.0.0.1 user=u password=secret port=" + port + " sslrootcert=" + filepath.Join(home, "root.crt")
			var stderr strings.Builder
			status := run(t.Context(), []string{"-D", t.TempDir(), "-d", settings + " " + test.mode}, io.Discard, &stderr)
			require.NoError(t, listener.Close())
			assert.Equal(t, 1, status)
			assert.Equal(t, test.sent, strings.Contains(<-passwords, "secret"), stderr.String())
		})
	}
}
