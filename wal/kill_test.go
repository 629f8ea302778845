package wal_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

const (
	victimDirVar    = "PMEMKIT_TEST_VICTIM_DIR"
	victimMethodVar = "PMEMKIT_TEST_VICTIM_METHOD"
	victimRoundVar  = "PMEMKIT_TEST_VICTIM_ROUND"
	victimWriters   = 4
	victimStarted   = "started"
)

// A callID names one Append call, and determines its records. No two writers have
// the same number, even in different processes.
type callID struct{ writer, serial int }

const callLabel = "call %d of writer %d;"

func (c callID) records() [][]byte {
	random := rand.New(rand.NewPCG(uint64(c.writer), uint64(c.serial)))
	records := make([][]byte, 1+random.IntN(3))
	for i := range records {
		size := 64 + random.IntN(2000)
		if random.IntN(200) == 0 {
			size += smallSegment
		}
		records[i] = pattern(fmt.Sprintf(callLabel, c.serial, c.writer), size)
	}
	return records
}

// runVictim appends until it is killed, printing each call that was acknowledged.
func runVictim(t *testing.T, dir string) {
	var method walfile.Method
	require.NoError(t, method.Set(os.Getenv(victimMethodVar)))
	round, err := strconv.Atoi(os.Getenv(victimRoundVar))
	require.NoError(t, err)

	fmt.Println(victimStarted)
	log := openLog(t, dir, wal.Options{Method: method, SegmentSize: smallSegment})
	failed := make(chan error, victimWriters)
	for writer := range victimWriters {
		go func() {
			for call := (callID{writer: round*victimWriters + writer}); ; call.serial++ {
				last, err := log.Append(call.records()...)
				if err == nil {
					_, err = fmt.Println(last, call.writer, call.serial)
				}
				if err != nil {
					failed <- err
					return
				}
			}
		}()
	}
	t.Fatal(<-failed)
}

// A victim is a writing process, seen from the test that kills it.
type victim struct{ *testenv.Child }

func startChild(t *testing.T, name string, env ...string) victim {
	return victim{testenv.Start(t, testenv.Command(t, name, env...))}
}

func startVictim(t *testing.T, dir string, method walfile.Method, round int) victim {
	force := ""
	if method == walfile.PmemDrain {
		force = "1"
	}
	v := startChild(t, "TestKilledWriterLosesNothing", forceVar+"="+force,
		victimDirVar+"="+dir, victimMethodVar+"="+method.String(), victimRoundVar+"="+strconv.Itoa(round))
	v.expect(t, victimStarted)
	return v
}

func (v victim) expect(t *testing.T, want string) {
	t.Helper()
	line, _ := v.Line()
	require.Equal(t, want, line)
}

// kill ends the victim and adds its calls, by their last index, to acknowledged.
func (v victim) kill(t *testing.T, acknowledged map[uint64]callID) {
	ledger := v.Kill(t)
	require.Empty(t, v.Complaints.String())
	for i, line := range ledger {
		var (
			last uint64
			call callID
		)
		_, err := fmt.Sscanln(line, &last, &call.writer, &call.serial)
		require.NoError(t, err, "the writer failed:\n%s", strings.Join(ledger[i:], "\n"))
		_, taken := acknowledged[last]
		require.False(t, taken, "index %d was given out twice", last)
		acknowledged[last] = call
	}
}

// requireSurvivors checks that the log is made of whole calls, each writer's in
// order and without gaps, and has every acknowledged one at its index.
func requireSurvivors(t *testing.T, log *wal.Log, acknowledged map[uint64]callID) {
	t.Helper()
	records := readAll(t, log)
	found, nextSerial := map[uint64]callID{}, map[int]int{}
	for at := 0; at < len(records); {
		var call callID
		_, err := fmt.Fscanf(bytes.NewReader(records[at]), callLabel, &call.serial, &call.writer)
		require.NoError(t, err, "record %d was never appended", at+1)
		require.Equal(t, nextSerial[call.writer], call.serial, "record %d", at+1)
		nextSerial[call.writer]++
		for _, want := range call.records() {
			require.Less(t, at, len(records), "the last call is not whole")
			require.True(t, bytes.Equal(want, records[at]), "record %d differs", at+1)
			at++
		}
		found[uint64(at)] = call
	}
	for last, call := range acknowledged {
		survivor, ok := found[last]
		require.True(t, ok && survivor == call, "the call acknowledged with index %d is lost", last)
	}
}

func TestKilledWriterLosesNothing(t *testing.T) {
	if dir := os.Getenv(victimDirVar); dir != "" {
		runVictim(t, dir)
	}
	for _, method := range walfile.Methods() {
		t.Run(method.String(), func(t *testing.T) {
			t.Parallel()
			needMethod(t, method)
			killInTurn(t, method, method, method, method)
		})
	}
	t.Run("each recovering another's log", func(t *testing.T) {
		t.Parallel()
		needMethod(t, walfile.OpenDirect)
		killInTurn(t, walfile.PmemDrain, walfile.OpenDirect, walfile.Msync, walfile.FsyncDirect, walfile.PmemDrain, walfile.Fdatasync)
	})
}

// killInTurn kills one writer for each method, all on the same log. The test only
// reads in between, so that each writer has to recover from the last.
func killInTurn(t *testing.T, methods ...walfile.Method) {
	dir, acknowledged := t.TempDir(), map[uint64]callID{}
	random := rand.New(rand.NewPCG(uint64(methods[0]), uint64(len(methods))))
	for round, method := range methods {
		writer := startVictim(t, dir, method, round)
		if round != 2 { // that one dies at once, most likely while it recovers
			writer.Await(1 + random.IntN(150))
		}
		time.Sleep(time.Duration(random.IntN(2000)) * time.Microsecond)
		writer.kill(t, acknowledged)

		reader := openLog(t, dir, wal.Options{ReadOnly: true})
		requireSurvivors(t, reader, acknowledged)
		require.NoError(t, reader.Close())
	}
	require.NotEmpty(t, acknowledged)
	log := openLog(t, dir, wal.Options{})
	assert.False(t, log.Recovery().Clean)
	requireSurvivors(t, log, acknowledged)
}

func TestLockDiesWithItsWriter(t *testing.T) {
	dir, acknowledged := t.TempDir(), map[uint64]callID{}
	writer := startVictim(t, dir, walfile.Auto, 0)
	writer.Await(1)
	require.ErrorIs(t, openError(t, dir, wal.Options{}), wal.ErrLocked)
	writer.Await(10)
	writer.kill(t, acknowledged)
	requireSurvivors(t, openLog(t, dir, wal.Options{}), acknowledged)
}
