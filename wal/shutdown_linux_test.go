package wal_test

import (
	"bytes"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/walfile"
)

const roseBy1 = "count of unsafe shutdowns rose from 3 to 4"

// onDIMMs is a log whose segments and buffer are on a device each, both with a count of 3.
type onDIMMs struct {
	dir              string
	opts             wal.Options
	segments, buffer *spyfs.Device
}

func newOnDIMMs(t *testing.T, buffered bool) *onDIMMs {
	d, bufferDir := &onDIMMs{dir: t.TempDir()}, t.TempDir()
	d.opts = wal.Options{Method: walfile.Fdatasync, SegmentSize: smallSegment}
	d.segments, d.buffer = spyfs.MountDevice(t, d.dir, "segments", 3), spyfs.MountDevice(t, bufferDir, "buffer", 3)
	if buffered {
		d.opts.BufferPath, d.opts.BufferSize = filepath.Join(bufferDir, "ring"), format.MinRingSize
	}
	return d
}

// crash ends a Log without closing the log: no write gets through.
func (d *onDIMMs) crash(t *testing.T, log *wal.Log) {
	d.segments.Fail(syscall.EIO, "write")
	require.Error(t, log.Close())
	d.segments.Before(nil)
}

func (d *onDIMMs) crashWith(t *testing.T, records [][]byte) {
	log := openLog(t, d.dir, d.opts)
	appendAll(t, log, records)
	d.crash(t, log)
}

func (d *onDIMMs) accept(t *testing.T, how string) (report wal.Report) {
	var err error
	if how == "repair" {
		report, err = wal.Repair(t.Context(), d.dir, nil)
	} else {
		report, err = wal.Salvage(t.Context(), d.dir, nil, nil)
	}
	require.NoError(t, err)
	return report
}

func TestUnsafeShutdownIsDamageUntilItIsAccepted(t *testing.T) {
	t.Parallel()
	for _, failed := range []string{"segments", "segments behind a buffer", "buffer"} {
		for _, how := range []string{"repair", "salvage"} {
			t.Run(failed+"/"+how, func(t *testing.T) {
				t.Parallel()
				d, records := newOnDIMMs(t, failed != "segments"), sampleRecords(50)
				d.crashWith(t, records)
				path := filepath.Join(d.dir, format.ControlName)
				if failed == "buffer" {
					path = d.opts.BufferPath
					d.buffer.SetHealth("buffer", 4)
				} else {
					d.segments.SetHealth("segments", 4)
				}

				for range 2 { // a refusal does not record the new count
					err := openError(t, d.dir, d.opts)
					var damage *wal.CorruptionError
					require.ErrorAs(t, err, &damage)
					assert.Equal(t, path, damage.Path)
					require.ErrorIs(t, err, wal.ErrCorrupt)
					require.ErrorContains(t, err, roseBy1)
					require.ErrorContains(t, err, "pmemwal salvage "+d.dir+" --apply")
				}
				report, err := wal.Verify(t.Context(), d.dir, nil)
				require.NoError(t, err)
				require.Len(t, report.Damage, 1)
				assert.Contains(t, report.Damage[0].Reason, roseBy1)

				reader := openLog(t, d.dir, wal.Options{ReadOnly: true})
				assert.True(t, reader.Recovery().Damaged)
				last, err := reader.Read(50)
				require.NoError(t, err)
				assert.Equal(t, records[49], last)
				_, err = reader.Read(51)
				require.ErrorContains(t, err, roseBy1)
				require.ErrorIs(t, reader.Backup(t.Context(), filepath.Join(t.TempDir(), "copy"), nil), wal.ErrCorrupt)
				require.NoError(t, reader.Close())

				report = d.accept(t, how)
				assert.Len(t, report.Damage, 1)
				assert.Empty(t, report.Lost)
				// The next Open records the new count.
				d.crashWith(t, nil)
				requireRecords(t, openLog(t, d.dir, d.opts), records)
			})
		}
	}
}

func TestUnsafeShutdownIsAcceptedInALogOfAnyShape(t *testing.T) {
	t.Parallel()
	for name, shape := range map[string]struct {
		records int
		next    uint64
	}{"empty": {0, 1}, "only a gap": {0, 9}, "ends in a gap": {3, 9}} {
		for _, how := range []string{"repair", "salvage"} {
			t.Run(name+"/"+how, func(t *testing.T) {
				t.Parallel()
				d := newOnDIMMs(t, false)
				log := openLog(t, d.dir, d.opts)
				appendAll(t, log, sampleRecords(shape.records))
				require.NoError(t, log.Skip(shape.next))
				d.crash(t, log)
				d.segments.SetHealth("segments", 4)
				require.ErrorContains(t, openError(t, d.dir, d.opts), roseBy1)
				d.accept(t, how)
				index, err := openLog(t, d.dir, d.opts).Append([]byte("next"))
				require.NoError(t, err)
				assert.Equal(t, shape.next, index)
			})
		}
	}
}

func TestLostCommitIsATornTailOnlyIfTheCountProvesNothing(t *testing.T) {
	t.Parallel()
	type health struct {
		id    string
		count int64
	}
	for name, c := range map[string]struct {
		atOpen, now health
		damaged     bool
	}{
		"rose":           {health{"a", 0}, health{"a", 1}, true},
		"same":           {health{"a", 3}, health{"a", 3}, false},
		"fell":           {health{"a", 3}, health{"a", 2}, false},
		"another device": {health{"a", 3}, health{"b", 4}, false},
		"was unknown":    {health{"a", -1}, health{"a", 4}, false},
		"is unknown":     {health{"a", 3}, health{"a", -1}, false},
		"no identity":    {health{"", 3}, health{"", 4}, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, records := newOnDIMMs(t, false), kilos(3)
			d.segments.SetHealth(c.atOpen.id, c.atOpen.count)
			log := openLog(t, d.dir, d.opts)
			appendAll(t, log, records[:2])
			appendAll(t, log, records[2:])
			d.crash(t, log)
			path, offset := placeOf(t, d.dir, records[2])
			xorByte(t, path, offset, 1)
			require.NoError(t, os.Remove(filepath.Join(d.dir, format.LockName)))

			if d.segments.SetHealth(c.now.id, c.now.count); c.damaged {
				require.ErrorIs(t, openError(t, d.dir, d.opts), wal.ErrCorrupt)
				assert.Contains(t, d.accept(t, "salvage").Warnings, "the damage may hide records after the log's end, whose indexes will be given out again")
			}
			requireRecords(t, openLog(t, d.dir, d.opts), records[:2])
		})
	}
}

func TestUnsafeShutdownIsReportedBesideOtherDamage(t *testing.T) {
	t.Parallel()
	d := newOnDIMMs(t, false)
	d.crashWith(t, sampleRecords(50))
	require.NoError(t, os.Remove(segmentPaths(t, d.dir)[0]))
	d.segments.SetHealth("segments", 4)
	report, err := wal.Verify(t.Context(), d.dir, nil)
	require.NoError(t, err)
	require.Len(t, report.Damage, 2)
	assert.Contains(t, report.Damage[1].Reason, roseBy1)
}

func TestClosedLogAndBackupHaveNoCount(t *testing.T) {
	t.Parallel()
	d, records := newOnDIMMs(t, true), sampleRecords(5)
	log, backup := openLog(t, d.dir, d.opts), filepath.Join(d.dir, "copy")
	appendAll(t, log, records)
	require.NoError(t, log.Backup(t.Context(), backup, nil))
	require.NoError(t, log.Close())
	device := format.Shutdowns{Device: format.DeviceOf("segments")}.Encode(0)[12:20]
	assert.False(t, bytes.Contains(contentOf(t, filepath.Join(backup, format.ControlName)), device))

	d.segments.SetHealth("segments", 4)
	d.buffer.SetHealth("buffer", 4)
	requireRecords(t, openLog(t, d.dir, d.opts), records)
	requireRecords(t, openLog(t, backup, wal.Options{}), records)
}

func TestCountSurvivesAnUpdateThatStopsAtAnyWrite(t *testing.T) {
	t.Parallel()
	// Growing the meta reserves room in each slot, and then writes each slot.
	for writes := range 5 {
		d := newOnDIMMs(t, false)
		log, left := openLog(t, d.dir, d.opts), writes
		d.segments.Before(func(c spyfs.Call) error {
			if c.Op != "write" {
				return nil
			}
			if left--; left < 0 {
				return syscall.EIO
			}
			return nil
		})
		err := log.SetMeta("key", make([]byte, 1000))
		require.Equal(t, writes == 4, err == nil, "%d writes: %v", writes, err)
		d.crash(t, log)
		d.segments.SetHealth("segments", 4)
		require.ErrorContains(t, openError(t, d.dir, d.opts), roseBy1, "%d writes", writes)
	}
}
