//go:build linux

package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/stretchr/testify/require"
)

func TestStreamsWithoutASlotUntilASignal(t *testing.T) {
	t.Parallel()
	pg, dir := startPostgres(t, postgresOptions{settings: []string{keepWAL, synchronous}}), t.TempDir()
	first := pg.currentSegment()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		r := pg.receiver(nil, "-D", dir, "--status-interval=0")
		pg.awaitSync(r)

		second := pg.receiver(nil, "-D", dir)
		require.Equal(t, 1, second.wait())
		require.Contains(t, second.output(), "another pgreceivewal")

		pg.emit(mib)
		last := pg.finishSegment(r, dir)
		pg.awaitFlushed(r, pg.emit(100))
		require.Equal(t, "t|t", pg.sql("SELECT write_lsn = flush_lsn, replay_lsn IS NULL FROM pg_stat_replication"))
		require.Zero(t, r.stop(signal))
		require.Empty(t, r.output())

		names := list(t, dir)
		require.Equal(t, first, names[0], "scratch files sort first")
		require.Equal(t, pg.currentSegment()+".partial", names[len(names)-1])
		requireCopy(t, pg, dir, first, last)
		pg.awaitNoStandby()
	}
	require.Empty(t, pg.sql("SELECT slot_name FROM pg_replication_slots"))
}

func TestSharesADirectoryWithPgReceivewal(t *testing.T) {
	heavy(t)
	pg, dir := startPostgres(t, postgresOptions{settings: []string{keepWAL, synchronous}}), t.TempDir()
	ours := func() *process { return pg.receiver(nil, "-D", dir, "--synchronous", "-n") }
	theirs := func() *process { return pg.background("pg_receivewal", "-D", dir, "--synchronous", "-n") }
	first := pg.currentSegment()
	for _, turn := range []struct {
		start        func() *process
		emptyPartial bool
	}{{ours, false}, {theirs, false}, {ours, false}, {theirs, true}, {ours, true}} {
		if names := list(t, dir); turn.emptyPartial {
			write(t, dir, names[len(names)-1], nil)
		}
		r := turn.start()
		pg.awaitSync(r)
		last := pg.finishSegment(r, dir)
		pg.awaitFlushed(r, pg.emit(1000))
		r.stop(syscall.SIGKILL)
		requireCopy(t, pg, dir, first, last)
		require.FileExists(t, filepath.Join(dir, pg.currentSegment()+".partial"))
		pg.awaitNoStandby()
		pg.emit(mib) // so that only the directory says where to resume
	}
}

func TestCreatesItsSlotAndReusesIt(t *testing.T) {
	heavy(t)
	pg := startPostgres(t, postgresOptions{settings: []string{synchronous}})
	const slot = "1st_slot" // needs quoting
	r := pg.receiver(nil, "-D", t.TempDir(), "-S", slot)
	pg.awaitSync(r)
	require.Equal(t, slot+"|physical|t|f", pg.sql("SELECT slot_name, slot_type, active, temporary FROM pg_replication_slots"))
	pg.emit(mib)
	pg.awaitFlushed(r, pg.emit(1))
	require.Zero(t, r.stop(syscall.SIGINT))
	pg.awaitNoStandby()

	first, dir := pg.currentSegment(), t.TempDir()
	pg.emit(2 * mib)
	r = pg.receiver(nil, "-D", dir, "-S", slot)
	last := pg.finishSegment(r, dir)
	require.Zero(t, r.stop(syscall.SIGINT))
	require.Equal(t, first, list(t, dir)[0], "an empty directory starts where the slot is")
	require.Greater(t, last, first)
	require.NotContains(t, pg.output(), "already exists")
}

func TestServerRestart(t *testing.T) {
	heavy(t)
	pg, dir := startPostgres(t, postgresOptions{settings: []string{keepWAL, synchronous}}), t.TempDir()
	first, r := pg.currentSegment(), pg.receiver(nil, "-D", dir)
	const fast, immediate = syscall.SIGINT, syscall.SIGQUIT
	for _, shutdown := range []syscall.Signal{fast, immediate} {
		pg.awaitSync(r)
		once := pg.receiver([]string{"PGAPPNAME=once"}, "-D", t.TempDir(), "--no-loop", "-v")
		once.awaitOutput("streaming")
		pg.emit(mib)
		require.Zero(t, pg.stop(shutdown))
		require.Equal(t, 1, once.wait())
		pg.start()
	}
	requireCopy(t, pg, dir, first, pg.finishSegment(r, dir))
	require.Contains(t, r.output(), "the server has shut down")

	pg.stop(immediate)
	require.Zero(t, r.stop(syscall.SIGINT), "while the server is away")
}

func TestFollowsATimelineSwitch(t *testing.T) {
	heavy(t)
	primary := startPostgres(t, postgresOptions{settings: []string{keepWAL}})
	standby := primary.baseBackup([]string{keepWAL}, "--write-recovery-conf")
	standby.start()
	connected, resumed, fresh := t.TempDir(), t.TempDir(), t.TempDir()
	r, early := standby.receiver(nil, "-D", connected, "-n", "-v"), standby.receiver(nil, "-D", resumed, "-n", "-v")
	r.awaitOutput("streaming")
	early.awaitOutput("streaming")
	first := primary.finishSegment(early, resumed)
	require.Zero(t, early.stop(syscall.SIGINT))
	lastOld := primary.finishSegment(r, connected)
	standby.awaitFlushed(r, primary.emit(5000))
	forked := primary.currentSegment()

	require.Equal(t, "t", standby.sql("SELECT pg_promote()"))
	standby.emit(mib)
	last := standby.finishSegment(r, connected)
	late := standby.receiver(nil, "-D", resumed, "-n")
	late.await("it has caught up", func() bool { return exists(resumed, last) })
	require.Zero(t, late.stop(syscall.SIGINT))
	require.Zero(t, r.stop(syscall.SIGINT))

	const historyFile = "00000002.history"
	history := read(t, filepath.Join(standby.data, "pg_wal"), historyFile)
	fork, err := pglogrepl.ParseLSN(strings.Fields(string(history))[1])
	require.NoError(t, err)
	firstNew := "00000002" + forked[8:]
	for _, dir := range []string{connected, resumed} {
		require.Equal(t, history, read(t, dir, historyFile))
		requireCopy(t, standby, dir, first, lastOld)
		requireCopy(t, standby, dir, firstNew, last)
		require.NoFileExists(t, filepath.Join(dir, forked))
		requireBytes(t, read(t, dir, firstNew)[:fork%mib], read(t, dir, forked+".partial")[:fork%mib], "the old .partial")
	}

	standby.receiver(nil, "-D", fresh, "-n", "--endpos", standby.emit(1)).succeed()
	require.Equal(t, []string{historyFile, standby.currentSegment() + ".partial"}, list(t, fresh))

	back := primary.receiver(nil, "-D", connected, "-n")
	require.Equal(t, 1, back.wait())
	require.Contains(t, back.output(), "is on timeline 2, and the server only on 1")

	write(t, fresh, historyFile, []byte("1\t0/1\tanother fork\n"))
	other := standby.receiver(nil, "-D", fresh)
	require.Equal(t, 1, other.wait())
	require.Contains(t, other.output(), "two timelines with one number")
}

func TestLargeSegments(t *testing.T) {
	heavy(t)
	pg, dir := startPostgres(t, postgresOptions{segmentMB: 32, ownCluster: true, settings: []string{keepWAL, synchronous}}), t.TempDir()
	first, r := pg.currentSegment(), pg.receiver(nil, "-D", dir)
	pg.awaitSync(r)
	requireCopy(t, pg, dir, first, pg.finishSegment(r, dir))
	require.Equal(t, 32*mib, len(read(t, dir, first))) //nolint:testifylint // Len prints the bytes
}

func TestRefusesAnotherClustersDirectory(t *testing.T) {
	heavy(t)
	pg, dir := startPostgres(t, postgresOptions{}), t.TempDir()
	pg.receiver(nil, "-D", dir, "--endpos", pg.emit(1)).succeed()
	before := digests(t, dir)
	require.NotEmpty(t, before)

	other := startPostgres(t, postgresOptions{ownCluster: true})
	r := other.receiver(nil, "-D", dir, "--slot=wrong")
	require.Equal(t, 1, r.wait())
	require.Contains(t, r.output(), "another cluster: its system identifier is "+pg.sql("SELECT system_identifier FROM pg_control_system()"))
	require.Empty(t, other.sql("SELECT slot_name FROM pg_replication_slots"))
	require.Equal(t, before, digests(t, dir))
}

func TestEndpos(t *testing.T) {
	heavy(t)
	pg, dir := startPostgres(t, postgresOptions{settings: []string{keepWAL, synchronous}}), t.TempDir()
	end := pg.sql(fmt.Sprint("SELECT pg_current_wal_lsn() + ", mib))
	r := pg.receiver(nil, "-D", dir, "-E", end)
	pg.awaitSync(r)
	pg.awaitFlushed(r, pg.emit(mib/2))
	pg.emit(mib)
	r.succeed()
	name, offset := pg.sql("SELECT pg_walfile_name('"+end+"')"), must(pglogrepl.ParseLSN(end))%mib
	want := read(t, filepath.Join(pg.data, "pg_wal"), name)
	if !exists(dir, name) {
		name += ".partial"
	}
	requireBytes(t, want[:offset], read(t, dir, name)[:offset], name)

	before := digests(t, dir)
	pg.receiver(nil, "-D", dir, "-E", "0/1").succeed()
	require.Equal(t, before, digests(t, dir), "the position has been passed")
}

func TestTLSAndPasswordFile(t *testing.T) {
	heavy(t)
	pg := newPostgres(t, postgresOptions{settings: []string{keepWAL, synchronous, "listen_addresses=127.0.0.1", "ssl=on"}})
	private := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	self := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificate := must(x509.CreateCertificate(rand.Reader, self, self, private.Public(), private))
	write(t, pg.data, "server.crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))
	write(t, pg.data, "server.key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(private))}))
	write(t, pg.data, "pg_hba.conf", []byte("local all all trust\nhostssl replication all 127.0.0.1/32 scram-sha-256\n"))
	giveToOwner(t, pg.data)
	free := must(net.Listen("tcp", "127.0.0.1:0"))
	_, pg.port, _ = net.SplitHostPort(free.Addr().String())
	require.NoError(t, free.Close())
	pg.start()
	password, home, dir := rand.Text(), t.TempDir(), t.TempDir()
	pg.sql("SET synchronous_commit = local", "CREATE ROLE copier LOGIN REPLICATION PASSWORD '"+password+"'")
	write(t, home, "pgpass", []byte("127.0.0.1:*:replication:copier:"+password+"\n"))

	env := []string{"PGPASSFILE=" + filepath.Join(home, "pgpass"), "PGSSLROOTCERT=" + filepath.Join(pg.data, "server.crt")}
	args := []string{"-D", dir, "-n", "-s1", "-d", "postgresql://copier@127.0.0.1:" + pg.port + "?sslmode=verify-full"}
	wrong := pg.receiver(append(env, "PGPASSWORD=mistyped"), args...)
	require.Equal(t, 1, wrong.wait())
	require.Contains(t, wrong.output(), "password authentication failed")
	require.NotContains(t, wrong.output(), "mistyped")

	first, r := pg.currentSegment(), pg.receiver(env, args...)
	pg.awaitSync(r)
	require.Equal(t, "t", pg.sql("SELECT ssl FROM pg_stat_ssl JOIN pg_stat_replication USING (pid)"))
	// TLS has to survive both a poll that finds nothing and the timeout for an idle update.
	pg.awaitFlushed(r, pg.emit(1))
	replied := pg.sql("SELECT reply_time FROM pg_stat_replication")
	r.await("it has sent an idle update", func() bool { return pg.sql("SELECT reply_time FROM pg_stat_replication") != replied })
	pg.emit(3 * mib)
	requireCopy(t, pg, dir, first, pg.finishSegment(r, dir))
	require.Zero(t, r.stop(syscall.SIGINT))
}
