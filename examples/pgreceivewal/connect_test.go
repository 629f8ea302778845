//go:build linux

package main

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const (
	serverName = "db.invalid"
	secret     = `s3 'c\r:et`
)

// guarded is a server with TLS, and a directory of files for its clients. Over TCP, the superuser
// needs TLS, "copier" a password too, "holder" a certificate, and "plain" must do without TLS.
type guarded struct {
	*postgres
	files string
	end   string // a position that the server has passed, in its current segment
}

func startGuarded(t *testing.T, settings ...string) *guarded {
	t.Helper()
	settings = append(settings, keepWAL, "listen_addresses=127.0.0.1", "ssl=on", "ssl_ca_file=root.crt", "log_connections=on", "max_wal_senders=30")
	g := &guarded{postgres: newPostgres(t, postgresOptions{settings: settings}), files: t.TempDir()}
	root, stranger := issue(nil, "root", true), issue(nil, "root", true)
	middle := issue(root, "middle", true)
	leaf, holder := issue(middle, serverName, false), issue(root, "holder", false)
	for name, text := range map[string]string{
		"server.crt": leaf.pem() + middle.pem(), "server.key": leaf.keyPEM(), "root.crt": root.pem(),
		"pg_hba.conf": `local replication copier scram-sha-256
			local all,replication all trust
			hostssl replication ` + superuser + ` 127.0.0.1/32 trust
			hostssl replication copier 127.0.0.1/32 scram-sha-256
			hostssl replication holder 127.0.0.1/32 cert
			hostnossl replication plain 127.0.0.1/32 trust`,
	} {
		write(t, g.data, name, []byte(text))
	}
	giveToOwner(t, g.data)
	free := must(net.Listen("tcp", "127.0.0.1:0"))
	_, g.port, _ = net.SplitHostPort(free.Addr().String())
	require.NoError(t, free.Close())
	g.start()
	g.sql("CREATE ROLE copier LOGIN REPLICATION PASSWORD $$"+secret+"$$", "CREATE ROLE holder LOGIN REPLICATION", "CREATE ROLE plain LOGIN REPLICATION")
	g.setEnd()

	rootList, middleList, revoking := root.revoke(2, time.Hour), middle.revoke(1, time.Hour), middle.revoke(1, time.Hour, leaf)
	entry := ":*:replication:copier:" + strings.NewReplacer(`\`, `\\`, ":", `\:`).Replace(secret) + "\n"
	for name, text := range map[string]string{
		"root.crt": root.pem(), "both.crt": root.pem() + middle.pem(), "stranger.crt": stranger.pem(),
		"holder.crt": holder.pem(), "holder.key": holder.keyPEM(), "open.key": holder.keyPEM(),

		"clean.crl": rootList + middleList, "revoked.crl": rootList + revoking, "half.crl": middleList,
		"middle.crl": root.revoke(2, time.Hour, middle) + middleList, "stale.crl": rootList + middle.revoke(2, -time.Minute),
		"stranger.crl": stranger.revoke(2, time.Hour) + middleList,

		"clean/" + root.listName(): rootList, "clean/" + middle.listName(): middleList,
		"revoked/" + root.listName(): rootList, "revoked/" + middle.listName(): revoking,

		"wary/.postgresql/root.crt": root.pem(), "wary/.postgresql/root.crl": rootList + revoking,
		"holder/.postgresql/postgresql.key": holder.keyPEM(), "copier/.pgpass": "127.0.0.1" + entry,

		"name.pgpass": serverName + entry, "open.pgpass": "*" + entry, "socket.pgpass": g.socket + entry,
		"first.pgpass": g.files + entry + "localhost" + entry,

		"pg_service.conf": g.expand("[revoked]\nsslrootcert=$F/root.crt\nsslcrl=$F/revoked.crl\n[gss]\ngssencmode=require\n" +
			"[peer]\nhost=$SOCKET\nrequirepeer=somebody\n[old]\nrequiressl=1\n[easy]\ngssencmode=disable\n"),
	} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(g.files, name)), 0o700))
		write(t, g.files, name, []byte(text))
	}
	for _, name := range []string{"open.key", "open.pgpass"} {
		require.NoError(t, os.Chmod(filepath.Join(g.files, name), 0o644))
	}
	return g
}

func (g *guarded) setEnd() {
	g.end = g.emit(1)
	g.emit(1)
}

func (g *guarded) expand(text string) string {
	uid := os.Geteuid()
	if owner() != nil {
		uid = int(owner().Uid)
	}
	return strings.NewReplacer("$F", g.files, "$SOCKET", g.socket, "$PORT", g.port, "$SECRET", secret,
		"$OWNER", must(user.LookupId(fmt.Sprint(uid))).Username).Replace(text)
}

// client returns ours or PostgreSQL's receiver, set to stream over TCP into dir and stop. It has no terminal.
func (g *guarded) client(t *testing.T, ours bool, dir string, env []string, args ...string) *exec.Cmd {
	t.Helper()
	args = append([]string{"-D", dir, "-n", "-w", "-E", g.end}, args...)
	cmd := postgresCommand(t, "pg_receivewal", append(args, "--no-sync")...)
	if ours {
		cmd = exec.Command(must(os.Executable()), args...)
		cmd.Env = append(os.Environ(), receiverVar+"=1", "GORACE=atexit_sleep_ms=0")
	}
	cmd.Env = slices.Concat(cmd.Env, g.env(), []string{"PGHOST=127.0.0.1", "HOME=" + g.files}, env)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	return cmd
}

// attempt is a way to connect, and what comes of it.
type attempt struct {
	env, dbname string
	refusal     string // what we say; "" if we stream
	warning     string
	theirs      comparison
}

// comparison says what PostgreSQL's own receiver does.
type comparison int

const (
	same     comparison = iota
	newer               // it depends on its version
	laxer               // it streams where we refuse
	stricter            // it refuses where we warn
)

func (g *guarded) try(t *testing.T, attempts []attempt) {
	t.Helper()
	for _, a := range attempts {
		t.Run(strings.TrimSpace(a.env+" "+a.dbname), func(t *testing.T) {
			var env []string
			for setting := range strings.FieldsSeq(a.env) {
				env = append(env, g.expand(setting))
			}
			streams := func(ours bool) (bool, string) {
				dir := privateDir(t, "")
				p := startProcess(t, g.client(t, ours, dir, env, "-d", g.expand(cmp.Or(a.dbname, "dbname=any"))))
				ok := p.wait() == 0
				require.Equal(t, ok, len(list(t, dir)) > 0, "WAL was received")
				return ok, p.output()
			}
			ok, output := streams(true)
			require.Equal(t, a.refusal == "", ok, output)
			require.Contains(t, strings.ReplaceAll(output, `\"`, `"`), a.refusal+a.warning) // the log quotes it
			require.NotContains(t, output, secret[:4])
			if a.theirs != newer {
				theirs, output := streams(false)
				require.Equal(t, ok && a.theirs != stricter || a.theirs == laxer, theirs, "pg_receivewal streams: %s", output)
			}
		})
	}
}

func TestSecuritySettings(t *testing.T) {
	heavy(t)
	const (
		rooted   = "PGSSLMODE=verify-ca PGSSLROOTCERT=$F/root.crt "
		services = "PGSERVICEFILE=$F/pg_service.conf "
		copier   = "PGUSER=copier PGPASSWORD=$SECRET "
		revoked  = `"CN=db.invalid" is revoked`
	)
	startGuarded(t, "ssl_max_protocol_version=TLSv1.2").try(t, []attempt{
		{env: rooted + "PGSSLCRL=$F/clean.crl"},
		{env: rooted + "PGSSLCRL=$F/revoked.crl", refusal: revoked},
		{env: rooted, dbname: "sslcrl=$F/revoked.crl", refusal: revoked},
		{env: rooted, dbname: "postgresql://?sslcrl=$F/revoked.crl", refusal: revoked},
		{env: rooted + "PGSSLCRL=$F/revoked.crl", dbname: "sslcrl=''", refusal: revoked},
		{env: rooted + "PGSSLCRL=$F/revoked.crl", dbname: "sslcrl=$F/clean.crl"},
		{env: services + "PGSERVICE=revoked PGSSLCRL=$F/clean.crl", refusal: revoked},
		{env: "PGSYSCONFDIR=$F", dbname: "service=revoked", refusal: revoked},
		{env: "HOME=$F/wary", refusal: revoked},
		{env: "HOME=$F/wary PGSSLCRLDIR=$F/clean"},
		{env: rooted + "PGSSLCRLDIR=$F/revoked", refusal: revoked},
		{env: rooted + "PGSSLCRLDIR=$F/wary", refusal: "no current revocation list"},
		{env: rooted + "PGSSLCRL=$F/middle.crl", refusal: `"CN=middle" is revoked`},
		{env: "PGSSLROOTCERT=$F/both.crt PGSSLCRL=$F/middle.crl", refusal: `"CN=middle" is revoked`},
		{env: "PGSSLROOTCERT=$F/both.crt PGSSLCRL=$F/clean.crl"},
		{env: rooted + "PGSSLCRL=$F/half.crl", refusal: `no current revocation list from "CN=root"`},
		{env: rooted + "PGSSLCRL=$F/stranger.crl", refusal: `no current revocation list from "CN=root"`},
		{env: rooted + "PGSSLCRL=$F/stale.crl", refusal: `no current revocation list from "CN=middle"`},
		{env: rooted + "PGSSLCRL=$F/mistyped.crl", refusal: "sslcrl: open", theirs: laxer},
		{env: rooted + "PGSSLCRL=$F/holder.key", refusal: "has no X509 CRL", theirs: laxer},
		{env: "PGSSLCRL=$F/revoked.crl", refusal: "need sslrootcert", theirs: laxer},
		{env: "PGSSLCRL=$F/mistyped.crl PGHOST=$SOCKET"},

		{env: "PGSSLROOTCERT=$F/stranger.crt", refusal: "unknown authority"},
		{env: "PGSSLROOTCERT=$F/stranger.crt PGUSER=plain", refusal: "unknown authority", theirs: laxer},
		{env: "PGSSLROOTCERT=$F/stranger.crt PGUSER=plain PGSSLMODE=prefer", refusal: "plain text is not tried", theirs: laxer},
		{env: "PGSSLROOTCERT=$F/root.crt PGUSER=plain PGSSLMODE=prefer"},
		{env: "HOME=$F/wary PGUSER=plain", refusal: revoked, theirs: laxer},
		{env: "PGSSLMODE=verify-ca", refusal: "needs sslrootcert"},
		{env: "PGSSLMODE=verify-full", refusal: "unknown authority"},
		{env: "SSL_CERT_FILE=$F/root.crt", dbname: "sslrootcert=system host=db.invalid hostaddr=127.0.0.1", theirs: newer},
		{env: "SSL_CERT_FILE=$F/root.crt", dbname: "sslrootcert=system", refusal: "127.0.0.1", theirs: newer},
		{env: rooted, dbname: "sslmode=verify-full host=db.invalid hostaddr=127.0.0.1"},
		{env: rooted, dbname: "sslmode=verify-full host=other.invalid hostaddr=127.0.0.1 sslsni=0", refusal: "not other.invalid"},
		{env: rooted + "PGHOST=", dbname: "sslmode=verify-full hostaddr=127.0.0.1", refusal: "needs host beside hostaddr"},

		{env: "PGUSER=plain PGREQUIRESSL=1", refusal: "pg_hba.conf"},
		{env: "PGUSER=plain PGREQUIRESSL=1 PGSSLMODE=prefer"},
		{dbname: "user=plain requiressl=1", refusal: "pg_hba.conf"},
		{dbname: "postgresql://plain@?ssl=true", refusal: "pg_hba.conf"},
		{dbname: "requiressl=1"},
		{env: services + "PGSERVICE=old", refusal: "requiressl is not supported"},
		{env: "PGSSLMINPROTOCOLVERSION=TLSv1.3", refusal: "protocol version"},
		{dbname: "ssl_min_protocol_version=tlsv1.2 ssl_max_protocol_version=TLSv1.2"},
		{env: "PGSSLMAXPROTOCOLVERSION=TLSv1.1", refusal: "is above ssl_max_protocol_version"},
		{env: "PGSSLMINPROTOCOLVERSION=1.3", refusal: "ssl_min_protocol_version can only be"},
		{env: "PGSSLNEGOTIATION=direct PGSSLMODE=allow", refusal: "sslnegotiation=direct needs", theirs: newer},
		{env: "PGMINPROTOCOLVERSION=4.0", refusal: "min_protocol_version", theirs: newer},

		{env: "PGUSER=holder PGSSLCERT=$F/holder.crt PGSSLKEY=$F/holder.key"},
		{env: "PGUSER=holder PGSSLCERT=$F/holder.crt HOME=$F/holder"},
		{env: "PGUSER=holder PGSSLCERT=$F/holder.crt PGSSLKEY=$F/open.key", warning: "group or world access", theirs: stricter},
		{env: "PGUSER=holder PGSSLCERT=$F/holder.crt HOME=$F/holder PGSSLCERTMODE=disable", refusal: "client certificate", theirs: newer},
		{env: "PGSSLCERTMODE=require", refusal: "sslcertmode", theirs: newer},

		{env: "PGGSSENCMODE=require", refusal: "gssencmode can only be"},
		{env: services + "PGSERVICE=gss", refusal: "gssencmode can only be"},
		{env: services + "PGSERVICE=easy PGGSSENCMODE=require"},
		{env: "PGHOST=$SOCKET PGREQUIREPEER=$OWNER"},
		{env: "PGHOST=$SOCKET PGREQUIREPEER=somebody", refusal: `requirepeer is "somebody"`},
		{env: services + "PGSERVICE=peer", refusal: `requirepeer is "somebody"`},
		{env: "PGREQUIREPEER=somebody"},

		{env: copier + "PGCHANNELBINDING=require"},
		{env: "PGCHANNELBINDING=require", refusal: "channel binding"},
		{env: copier + "PGREQUIREAUTH=scram-sha-256", theirs: newer},
		{env: copier + "PGREQUIREAUTH=md5", refusal: "require_auth", theirs: newer},
		{env: "PGREQUIREAUTH=scram-sha-256", refusal: "require_auth", theirs: newer},

		{env: "PGUSER=copier HOME=$F/copier"},
		{env: "PGUSER=copier PGPASSFILE=$F/open.pgpass", warning: "group or world access", theirs: stricter},
		{env: "PGPASSFILE=$F/open.pgpass"},
		{env: "PGUSER=copier PGPASSFILE=$F/socket.pgpass PGHOST=$SOCKET"},
		{env: "PGUSER=copier PGPASSFILE=$F/name.pgpass PGHOST=db.invalid PGHOSTADDR=127.0.0.1"},
		// The first host is a directory with no socket.
		{env: "PGUSER=copier HOME=$F/copier PGHOST=$F,127.0.0.1"},
		{env: "PGUSER=copier PGPASSFILE=$F/first.pgpass PGHOST=$F,127.0.0.1", refusal: "password authentication failed"},
		{dbname: "sslmod=require", refusal: `"sslmod"`},
	})
}

func TestStringsThatToolsWrite(t *testing.T) {
	heavy(t)
	g := startGuarded(t)
	backup := t.TempDir()
	cmd := g.command("pg_basebackup", "-R", "-Xnone", "-D", backup, "--checkpoint=fast", "--no-sync", "-h127.0.0.1", "-Ucopier")
	cmd.Env = append(cmd.Env, "PGPASSWORD="+secret, "HOME="+g.files)
	startProcess(t, cmd).succeed()
	g.setEnd() // the backup has ended a segment
	conf := string(read(t, backup, "postgresql.auto.conf"))
	written := strings.NewReplacer("''", "'", `\\`, `\`).Replace(regexp.MustCompile(`primary_conninfo = '(.*)'`).FindStringSubmatch(conf)[1])
	require.Contains(t, written, "ssl_min_protocol_version")
	const (
		from16 = "user=copier passfile='$F/copier/.pgpass' channel_binding=prefer host='127.0.0.1' port=$PORT sslmode=prefer " +
			"sslcompression=0 sslcertmode=allow sslsni=1 ssl_min_protocol_version=TLSv1.2 gssencmode=prefer krbsrvname=postgres " +
			"gssdelegation=0 target_session_attrs=any load_balance_hosts=disable"
		from17 = from16 + " sslnegotiation=postgres dbname=postgres" // and 18
	)
	g.try(t, []attempt{
		{dbname: written},
		{dbname: from16, theirs: newer},
		{dbname: from17, theirs: newer},
		{dbname: "dbname=replication replication=true options=-cdatestyle=iso application_name=barman_receive_wal"},
		{dbname: "fallback_application_name=walreceiver client_encoding=auto"},
		{env: "PGHOST=", dbname: "hostaddr=127.0.0.1"},
		{env: "PGHOST=$F PGHOSTADDR=127.0.0.1"},
		{dbname: "host=$F,db.invalid hostaddr=,127.0.0.1"},
		{dbname: "host=$F,127.0.0.1 load_balance_hosts=random", theirs: newer},
		{dbname: "hostaddr=db.invalid", refusal: "is not an IP address"},
		{dbname: "host=$F,$F hostaddr=127.0.0.1", refusal: "host has 2 entries, and hostaddr 1"},
		{dbname: "ssl_max_protocol_version=TLSv1.2 application_name=capped"},
	})
	for _, pattern := range []string{`barman_receive_wal SSL enabled \(protocol=TLSv1.3`, `capped SSL enabled \(protocol=TLSv1.2`} {
		g.await("both have logged in as "+pattern, func() bool {
			return len(regexp.MustCompile("application_name="+pattern).FindAllString(g.output(), -1)) == 2
		})
	}
	require.NotContains(t, g.output(), "application_name=walreceiver")
}

func TestReconnectionSeesANewRevocation(t *testing.T) {
	heavy(t)
	g := startGuarded(t)
	env := strings.Fields(g.expand("HOME=$F PGHOST=127.0.0.1 PGSSLMODE=require PGSSLROOTCERT=$F/root.crt PGSSLCRL=$F/clean.crl"))
	r := g.receiver(env, "-D", t.TempDir())
	g.awaitFlushed(r, g.end)
	write(t, g.files, "clean.crl", read(t, g.files, "revoked.crl"))
	g.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_replication")
	r.awaitOutput("is revoked")
}

func TestPasswordPrompt(t *testing.T) {
	heavy(t)
	g := startGuarded(t)
	for _, test := range []struct {
		name, flags, input, variable string
		asks, streams                bool
	}{
		{"a line", "-W", secret + "\nmore\n", "", true, true},
		{"a Windows line", "--password", secret + "\r\n", "", true, true},
		{"no end of line", "-W", secret, "", true, true},
		{"before the variable", "-W", secret + "\n", "wrong", true, true},
		{"mistyped", "-W", "wrong\n", secret, true, false},
		{"an empty line", "-W", "\n", secret, true, true},
		{"never", "--no-password", secret + "\n", "", false, false},
		{"the last flag wins", "-W -w", "wrong\n", secret, false, true},
	} {
		for _, ours := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s/ours=%t", test.name, ours), func(t *testing.T) {
				cmd := g.client(t, ours, t.TempDir(), []string{"PGUSER=copier", "PGPASSWORD=" + test.variable}, strings.Fields(test.flags)...)
				cmd.Stdin = strings.NewReader(test.input)
				p := startProcess(t, cmd)
				require.Equal(t, test.streams, p.wait() == 0)
				require.Equal(t, test.asks, strings.Contains(p.output(), passwordPrompt))
				require.NotContains(t, p.output(), secret)
			})
		}
	}

	for typed, status := range map[string]int{secret + "\n": 0, "\x03": 2} { // Ctrl-C
		t.Run(fmt.Sprint("at a terminal/", status), func(t *testing.T) {
			keyboard, terminal := openTerminal(t)
			echoes := func() bool { return must(unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)).Lflag&unix.ECHO != 0 }
			cmd := g.client(t, true, t.TempDir(), []string{"PGUSER=copier"}, "-W")
			cmd.ExtraFiles, cmd.SysProcAttr.Setctty, cmd.SysProcAttr.Ctty = []*os.File{terminal}, true, 3
			p := startProcess(t, cmd)
			p.await("the echo is off", func() bool { return !echoes() })
			shown := make([]byte, 100)
			require.Equal(t, passwordPrompt, string(shown[:must(keyboard.Read(shown))]))
			must(keyboard.WriteString(typed))
			require.Equal(t, status, p.wait())
			require.True(t, echoes())
		})
	}
}

func openTerminal(t *testing.T) (keyboard, terminal *os.File) {
	t.Helper()
	keyboard = must(os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0))
	require.NoError(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number := must(unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN))
	terminal = must(os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0))
	t.Cleanup(func() { require.NoError(t, cmp.Or(terminal.Close(), keyboard.Close())) })
	return keyboard, terminal
}
