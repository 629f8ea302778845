//go:build linux

package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
)

// The fake server's WAL starts in the last segment before the LSN's upper half changes.
const (
	fakeSystem               = 7000000000000000001
	fakeStart  pglogrepl.LSN = 1<<32 - mib
	segmentA                 = "000000010000000000000FFF"
	segmentB                 = "000000010000000100000000"
	segmentC                 = "000000010000000100000001"
)

// fakeWAL is three segments from fakeStart: noise, but for the system identifier.
var fakeWAL = func() []byte {
	wal := make([]byte, 3*mib)
	_, _ = rand.NewChaCha8([32]byte{}).Read(wal)
	for at := 0; at < len(wal); at += mib {
		binary.NativeEndian.PutUint64(wal[at+24:], fakeSystem)
	}
	return wal
}()

// fake is a server that the test drives step by step, with a receiver in this process whose system
// calls it can hold and fail. Its positions are offsets in fakeWAL.
type fake struct {
	t        *testing.T
	dir      string
	spy      *spyfs.FS
	system   uint64
	timeline int    // 0 is 1
	standbys string // synchronous_standby_names
	noSync   bool   // the receiver has that flag

	listener *net.UnixListener
	conn     *net.UnixConn
	backend  *pgproto3.Backend

	cancel context.CancelFunc
	done   chan struct{}
	exit   int
	stderr strings.Builder
}

func newFake(t *testing.T) *fake {
	t.Helper()
	f := &fake{t: t, dir: t.TempDir(), system: fakeSystem}
	f.spy = spyfs.Mount(t, f.dir)
	f.listener = must(net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(privateDir(t, ""), ".s.PGSQL.5432")}))
	t.Cleanup(func() { _ = f.listener.Close() })
	return f
}

// launch starts the receiver.
func (f *fake) launch(args ...string) {
	ctx, cancel := context.WithCancel(f.t.Context())
	f.cancel, f.done = cancel, make(chan struct{})
	f.noSync = slices.Contains(args, "--no-sync")
	args = append([]string{"-D", f.dir, "-h", filepath.Dir(f.listener.Addr().String()), "-s0", "--method=fdatasync"}, args...)
	go func() {
		defer close(f.done)
		f.exit = run(ctx, args, io.Discard, &f.stderr)
	}()
	f.t.Cleanup(func() {
		if <-f.done; f.t.Failed() {
			f.t.Log(f.stderr.String())
		}
	})
}

// wait returns the receiver's exit status.
func (f *fake) wait() int {
	f.t.Helper()
	await(f.t, f.done, "the receiver's exit")
	return f.exit
}

func (f *fake) requireFailure(cause string) {
	f.t.Helper()
	require.Equal(f.t, 1, f.wait())
	require.Contains(f.t, f.stderr.String(), cause)
}

func await(t *testing.T, event <-chan struct{}, what string) {
	t.Helper()
	select {
	case <-event:
	case <-time.After(patience):
		t.Fatalf("gave up waiting for %s", what)
	}
}

// accept takes a connection, and answers the questions that start each one.
func (f *fake) accept() {
	f.t.Helper()
	require.NoError(f.t, f.listener.SetDeadline(time.Now().Add(patience)))
	conn, err := f.listener.AcceptUnix()
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _ = conn.Close() })
	require.NoError(f.t, conn.SetDeadline(time.Now().Add(patience)))
	f.conn, f.backend = conn, pgproto3.NewBackend(conn, conn)
	_, err = f.backend.ReceiveStartupMessage()
	require.NoError(f.t, err)
	f.send(&pgproto3.AuthenticationOk{}, &pgproto3.ReadyForQuery{TxStatus: 'I'})
	f.answer("IDENTIFY_SYSTEM", strconv.FormatUint(f.system, 10), strconv.Itoa(max(f.timeline, 1)), (fakeStart + 40).String(), "")
	f.answer("SHOW wal_segment_size", "1MB")
	f.answer("SHOW data_directory_mode", "0750")
	if f.noSync {
		f.answer("SHOW synchronous_standby_names", f.standbys)
	}
}

// stream takes a connection up to the first status update, and requires that it starts at from.
func (f *fake) stream(from int) {
	f.t.Helper()
	f.accept()
	f.expect(fmt.Sprintf("START_REPLICATION PHYSICAL %s TIMELINE 1", fakeStart+pglogrepl.LSN(from)))
	f.send(&pgproto3.CopyBothResponse{})
	require.Equal(f.t, from, f.flushed())
}

func (f *fake) expect(query string) {
	f.t.Helper()
	message, err := f.backend.Receive()
	require.NoError(f.t, err)
	require.Equal(f.t, &pgproto3.Query{String: query}, message)
}

func (f *fake) answer(query string, values ...string) {
	f.t.Helper()
	f.expect(query)
	var row pgproto3.DataRow
	for _, value := range values {
		row.Values = append(row.Values, []byte(value))
	}
	f.send(&pgproto3.RowDescription{Fields: make([]pgproto3.FieldDescription, len(values))}, &row,
		&pgproto3.CommandComplete{}, &pgproto3.ReadyForQuery{TxStatus: 'I'})
}

func (f *fake) send(messages ...pgproto3.BackendMessage) {
	f.t.Helper()
	for _, message := range messages {
		f.backend.Send(message)
	}
	require.NoError(f.t, f.backend.Flush())
}

func walData(from, to int) *pgproto3.CopyData {
	header := binary.BigEndian.AppendUint64([]byte{'w'}, uint64(fakeStart)+uint64(from))
	header = binary.BigEndian.AppendUint64(header, uint64(fakeStart)+uint64(to))
	return &pgproto3.CopyData{Data: append(binary.BigEndian.AppendUint64(header, 0), fakeWAL[from:to]...)}
}

func keepalive(replyRequested byte) *pgproto3.CopyData {
	return &pgproto3.CopyData{Data: []byte{0: 'k', 17: replyRequested}}
}

// flushed returns the flush position of the next status update.
func (f *fake) flushed() int {
	f.t.Helper()
	message, err := f.backend.Receive()
	require.NoError(f.t, err)
	status, ok := message.(*pgproto3.CopyData)
	require.True(f.t, ok, "%T in place of a status update", message)
	require.Len(f.t, status.Data, 34)
	require.Equal(f.t, byte('r'), status.Data[0])
	return int(binary.BigEndian.Uint64(status.Data[9:]) - uint64(fakeStart))
}

// store sends WAL, and requires that the next status update covers just that.
func (f *fake) store(from, to int) {
	f.t.Helper()
	f.send(walData(from, to))
	require.Equal(f.t, to, f.flushed())
}

// requireSilence requires that the receiver has sent nothing that is still unread.
func (f *fake) requireSilence() {
	f.t.Helper()
	require.Zero(f.t, f.queued(unix.SIOCINQ), "the receiver has sent something")
}

// requireGoodbye requires that the receiver ends the connection with no further status update.
func (f *fake) requireGoodbye() {
	f.t.Helper()
	message, err := f.backend.Receive()
	require.NoError(f.t, err)
	require.IsType(f.t, &pgproto3.Terminate{}, message)
}

// hold stops the next call that matches before it is made, until release or the test's end.
func (f *fake) hold(matches func(spyfs.Call) bool) (reached <-chan struct{}, release func()) {
	held, hold := context.WithCancel(context.Background())
	released, release := context.WithCancel(f.t.Context())
	f.spy.Before(func(call spyfs.Call) error {
		if matches(call) && held.Err() == nil {
			hold()
			<-released.Done()
		}
		return nil
	})
	f.t.Cleanup(hold)
	return held.Done(), release
}

// onSegment matches op on an open segment, which the spy knows by the name that it was opened under.
func onSegment(op string) func(spyfs.Call) bool {
	return func(call spyfs.Call) bool {
		return call.Op == op && (strings.HasSuffix(call.Path, spareName) || strings.HasSuffix(call.Path, partialSuffix))
	}
}

// failOn makes the calls that match fail.
func (f *fake) failOn(matches func(spyfs.Call) bool, err error) {
	f.spy.Before(func(call spyfs.Call) error {
		if matches(call) {
			return err
		}
		return nil
	})
}

// padded is a .partial that holds wal.
func padded(wal []byte) []byte { return append(wal[:len(wal):len(wal)], make([]byte, mib-len(wal))...) }

// awaitRead waits until the receiver has read all that was sent.
func (f *fake) awaitRead() {
	f.t.Helper()
	eventually(f.t, "the receiver has read", func() bool { return f.queued(unix.SIOCOUTQ) == 0 })
}

func (f *fake) queued(request uint) (n int) {
	f.t.Helper()
	require.NoError(f.t, must(f.conn.SyscallConn()).Control(func(fd uintptr) { n = must(unix.IoctlGetInt(int(fd), request)) }))
	return n
}
