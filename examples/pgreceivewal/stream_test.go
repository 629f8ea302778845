//go:build linux

package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
)

// barriers has the system call that makes a write durable under each method.
var barriers = map[string]string{"fsync": "fsync", "fdatasync": "fdatasync", "msync": "msync", "open_datasync": "write"}

func TestReportsOnlyAfterOneSyncOfAllThatHasArrived(t *testing.T) {
	t.Parallel()
	for method, barrier := range barriers {
		t.Run(method, func(t *testing.T) {
			f := newFake(t)
			f.launch("--method", method)
			f.stream(0)
			f.store(0, 100)

			reached, release := f.hold(onSegment(barrier))
			f.send(walData(100, 1000), keepalive(1))
			await(t, reached, "the sync")
			f.requireSilence()
			f.spy.Take()
			var backlog []pgproto3.BackendMessage
			for at := 1000; at < 31000; at += 1000 {
				backlog = append(backlog, walData(at, at+1000))
			}
			f.send(backlog...)
			release()
			require.Equal(t, 1000, f.flushed())
			require.Equal(t, 31000, f.flushed())
			require.Len(t, slices.DeleteFunc(f.spy.Take(), func(call spyfs.Call) bool { return !onSegment(barrier)(call) }), 1)
			requireBytes(t, padded(fakeWAL[:31000]), read(t, f.dir, segmentA+".partial"), segmentA)
		})
	}
}

func TestFailedSyncIsFatalAndNotReported(t *testing.T) {
	t.Parallel()
	for method, barrier := range barriers {
		t.Run(method, func(t *testing.T) {
			f := newFake(t)
			f.launch("--method", method)
			f.stream(0)
			f.store(0, 100)
			f.failOn(onSegment(barrier), syscall.EIO)
			f.send(walData(100, 200))
			f.requireGoodbye()
			f.requireFailure("input/output error")
			require.Contains(t, f.stderr.String(), segmentA)
			require.Equal(t, []string{segmentA + ".partial"}, list(t, f.dir))
		})
	}
}

func TestFullDiskIsRetriedFromTheSegmentsStart(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	f.launch()
	f.stream(0)
	f.store(0, 100)
	f.failOn(onSegment("fdatasync"), syscall.ENOSPC)
	f.send(walData(100, 200))
	f.requireGoodbye()
	f.spy.Before(nil)
	f.stream(0)
	f.store(0, mib+100)
	requireBytes(t, fakeWAL[:mib], read(t, f.dir, segmentA), segmentA)
}

func TestSpareThatFoundNoRoomIsMadeAgain(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	write(t, f.dir, segmentA+".partial", padded(fakeWAL[:100]))
	f.launch("--no-loop")
	f.stream(0)
	full := make(chan struct{})
	f.spy.Before(func(call spyfs.Call) error {
		if call.Op != "open" || !strings.HasSuffix(call.Path, ".tmp") {
			return nil
		}
		f.spy.Before(nil)
		close(full)
		return syscall.ENOSPC
	})
	f.store(0, 100)
	await(t, full, "the spare")
	f.store(100, mib+100)
}

func TestMessageThatSpansSegments(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	f.launch()
	f.stream(0)
	f.store(0, mib-10)
	f.store(mib-10, 2*mib+10)
	f.cancel()
	require.Zero(t, f.wait())
	require.Equal(t, []string{segmentA, segmentB, segmentC + ".partial"}, list(t, f.dir))
	for i, name := range list(t, f.dir) {
		requireBytes(t, padded(fakeWAL[i*mib:min((i+1)*mib, 2*mib+10)]), read(t, f.dir, name), name)
		require.Zero(t, must(os.Stat(filepath.Join(f.dir, name))).Mode()&^0o640)
	}
}

func TestNamesAreDurableInOrderAndTheSpareIsMadeAhead(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	f.launch()
	f.stream(0)
	f.store(0, mib-10)
	// The first spare has become the segment. Opening the second is the last step in making it.
	var begun, ready bool
	eventually(t, "the spare is ready", func() bool {
		for _, call := range f.spy.Take("rename", "open") {
			ready = ready || begun && onSegment("open")(call)
			begun = begun || strings.HasSuffix(call.Path, partialSuffix)
		}
		return ready
	})

	// No further file can be made, and yet the stream goes on into the next segment.
	reached, release := f.hold(func(call spyfs.Call) bool { return strings.HasSuffix(call.Path, ".tmp") })
	defer release()
	f.store(mib-10, mib+10)
	await(t, reached, "the next spare")
	var steps []string
	for _, call := range f.spy.Take("write", "fdatasync", "rename", "syncdir") {
		if call.Op == "rename" {
			call.Op += " " + filepath.Base(call.Path)
		}
		steps = append(steps, call.Op)
	}
	require.Equal(t, []string{
		"write", "fdatasync", "rename " + segmentA, "syncdir",
		"rename " + segmentB + ".partial", "syncdir", "write", "fdatasync",
	}, steps)
}

func TestKeepaliveIsAnsweredOnlyOnRequest(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	f.launch()
	f.stream(0)
	f.store(0, 100)
	f.send(keepalive(1))
	require.Equal(t, 100, f.flushed())
	f.send(keepalive(0))
	f.awaitRead()
	f.store(100, 200)
}

func TestIdleStatusInterval(t *testing.T) {
	heavy(t)
	f, began := newFake(t), time.Now()
	f.launch("--status-interval=1")
	f.stream(0)
	// The timeouts fall inside a message, which must survive them.
	message := must(walData(0, 100).Encode(nil))
	must(f.conn.Write(message[:50]))
	require.Zero(t, f.flushed())
	require.Zero(t, f.flushed())
	require.GreaterOrEqual(t, time.Since(began), 2*time.Second)
	must(f.conn.Write(message[50:]))
	eventually(t, "the message is stored", func() bool { return f.flushed() == 100 })
}

func TestBrokenStreamKeepsWhatHasArrived(t *testing.T) {
	t.Parallel()
	for cause, message := range map[string]pgproto3.BackendMessage{
		"in place of 0/FFF00064": walData(101, 200),
		"empty message":          &pgproto3.CopyData{},
		"unknown type":           &pgproto3.CopyData{Data: []byte("?")},
		"XLogData must be":       &pgproto3.CopyData{Data: []byte("w")},
		"has shut down":          &pgproto3.CommandComplete{},
		"no later timeline":      &pgproto3.ReadyForQuery{TxStatus: 'I'},
		`gone\x1b[0m`:            &pgproto3.ErrorResponse{Severity: "ERROR", Message: "gone\x1b[0m"},
	} {
		t.Run(cause, func(t *testing.T) {
			f := newFake(t)
			f.launch("--no-loop")
			f.stream(0)
			f.send(walData(0, 100), message)
			f.requireFailure(cause)
			requireBytes(t, padded(fakeWAL[:100]), read(t, f.dir, segmentA+".partial"), segmentA)
		})
	}
}

func TestRefusesAServerThatBecomesAnotherCluster(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	f.launch()
	f.stream(0)
	require.NoError(t, f.conn.Close())
	f.system++
	f.accept()
	f.requireFailure("the server is now cluster")
}

func TestReadsOnAfterTheServerHasHungUp(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	f.launch("--no-loop")
	f.stream(0)
	reached, release := f.hold(onSegment("fdatasync"))
	f.send(walData(0, 100))
	await(t, reached, "the sync")
	f.send(walData(100, 200), &pgproto3.CommandComplete{})
	// Close alone would leave the socket open in a child that another test has just forked.
	require.NoError(t, f.conn.CloseRead())
	require.NoError(t, f.conn.Close())
	release()
	f.wait()
	requireBytes(t, padded(fakeWAL[:200]), read(t, f.dir, segmentA+".partial"), segmentA)
	f.requireFailure("the server has shut down")
}

func TestNoSyncReportsOnlyWhatItHasSynced(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	f.launch("--no-sync", "--method=auto")
	f.stream(0)
	f.failOn(onSegment("fdatasync"), syscall.EIO)
	f.send(walData(0, 100))
	require.Zero(t, f.flushed())
	requireBytes(t, padded(fakeWAL[:100]), read(t, f.dir, segmentA+".partial"), segmentA)
	reached, release := f.hold(onSegment("fdatasync"))
	f.send(walData(100, mib+100))
	await(t, reached, "the sync")
	f.requireSilence()
	release()
	require.Equal(t, mib, f.flushed())

	reached, release = f.hold(onSegment("fdatasync"))
	f.send(keepalive(1))
	await(t, reached, "the sync that the server asked for")
	f.requireSilence()
	release()
	require.Equal(t, mib+100, f.flushed())
}
