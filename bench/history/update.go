//go:build linux

package history

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/bench/internal/meter"
	"github.com/pmemkit/pmem/wal"
)

const (
	backedUpBytes = 4 << 30
	appendedBytes = 10 << 20
	kibibyte      = 1024

	wholeCopy    = "copy-whole"
	updateClosed = "copy-update-closed"
	updateOpen   = "copy-update-open"

	milliseconds = "ms"
	callBytes    = "syscall-MiB"
	deviceBytes  = "device-MiB"
)

// backedUp is a log that grows, and its backup.
type backedUp struct {
	*harness.Run
	log    fixture.Log
	backup string
}

func compareUpdates(r *harness.Run) error {
	if !r.Selected(wholeCopy) && !r.Selected(updateClosed) && !r.Selected(updateOpen) {
		return nil
	}
	size := fixture.LogBytes(r, backedUpBytes)
	if err := fixture.RequireRoom(r.Disk, 3*size); err != nil {
		return err
	}
	dir, err := r.TempDir(r.Disk)
	if err != nil {
		return err
	}
	b := &backedUp{r, fixture.Log{Dir: filepath.Join(dir, "log"), Size: kibibyte, Records: uint64(size / kibibyte)}, filepath.Join(dir, "backup")}
	log, err := fixture.OpenFilled(b.log, wal.Options{})
	if err != nil {
		return err
	}
	if err := log.Close(); err != nil {
		return err
	}
	const cell = "source=cold"
	// The order is fixed, as the updates need the copy.
	for range r.Rounds {
		for _, step := range []harness.Contender{
			{Name: wholeCopy, Round: b.copyWhole},
			{Name: updateClosed, Round: func() (harness.Sample, error) { return b.appendAndUpdate(false) }},
			{Name: updateOpen, Round: func() (harness.Sample, error) { return b.appendAndUpdate(true) }},
		} {
			sample, err := step.Round()
			if err != nil {
				return err
			}
			r.Record(cell, step.Name, sample)
		}
	}
	for _, update := range []string{updateClosed, updateOpen} {
		r.Report(update+": speed against a whole copy", r.Ratio(cell, wholeCopy, update, milliseconds))
		r.Report(update+": most MiB read and written by system calls", r.Highest(cell, update, callBytes))
		r.Report(update+": most MiB read and written on the device", r.Highest(cell, update, deviceBytes))
	}
	return fixture.Discard(dir, r.Quick)
}

func (b *backedUp) copyWhole() (harness.Sample, error) {
	if err := os.RemoveAll(b.backup); err != nil {
		return nil, err
	}
	return b.measure(nil)
}

func (b *backedUp) appendAndUpdate(keepWriterOpen bool) (sample harness.Sample, err error) {
	writer, err := fixture.Open(b.log, wal.Options{})
	if err != nil {
		return nil, err
	}
	b.log.Records += uint64(fixture.LogBytes(b.Run, appendedBytes) / kibibyte)
	err = fixture.Append(writer, b.log)
	if keepWriterOpen {
		defer func() { err = errors.Join(err, writer.Close()) }()
	} else {
		err = errors.Join(err, writer.Close())
	}
	if err := errors.Join(err, fixture.Evict(b.backup)); err != nil {
		return nil, err
	}
	return b.measure(&wal.BackupOptions{Update: true})
}

// measure does all that another process would: it opens the log, backs it up and closes it.
func (b *backedUp) measure(options *wal.BackupOptions) (harness.Sample, error) {
	if err := errors.Join(driver.Quiesce(driver.Setup{Dir: b.log.Dir, Quick: b.Quick}), fixture.Evict(b.log.Dir)); err != nil {
		return nil, err
	}
	before, err := meter.ReadIOCounts()
	if err != nil {
		return nil, err
	}
	start := time.Now()
	log, err := fixture.Open(b.log, wal.Options{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	if err := errors.Join(log.Backup(b.Context(), b.backup, options), log.Close()); err != nil {
		return nil, err
	}
	elapsed := time.Since(start)
	after, err := meter.ReadIOCounts()
	copied := b.log
	copied.Dir = b.backup
	return harness.Sample{
		milliseconds:     1e3 * elapsed.Seconds(),
		callBytes:        meter.Mebibytes(after.Read + after.Written - before.Read - before.Written),
		deviceBytes:      meter.Mebibytes(after.StorageRead + after.StorageWritten - before.StorageRead - before.StorageWritten),
		meter.DeviceRead: meter.Mebibytes(after.StorageRead - before.StorageRead),
	}, errors.Join(err, fixture.Check(copied))
}
