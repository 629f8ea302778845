//go:build linux

package driver

import (
	"errors"

	"github.com/cockroachdb/pebble/v2"
)

// pebbleStore writes only to Pebble's WAL, which groups commits itself.
type pebbleStore struct{ *pebble.DB }

// errorsOnlyLogger is Pebble's logger without its chatter.
type errorsOnlyLogger struct{ pebble.Logger }

func (errorsOnlyLogger) Infof(string, ...any) {}

func openPebbleDB(dir string) (pebbleStore, error) {
	db, err := pebble.Open(dir, &pebble.Options{MemTableSize: 64 << 20, Logger: errorsOnlyLogger{pebble.DefaultLogger}})
	return pebbleStore{db}, err
}

// OpenPebble opens a Pebble whose WAL only grows.
func OpenPebble(s Setup) (Store, error) { return openPebbleDB(s.Dir) }

func (p pebbleStore) Append(record []byte, count int) error {
	for range count {
		if err := p.LogData(record, pebble.Sync); err != nil {
			return err
		}
	}
	return nil
}

// warmPebbleStore overwrites WAL files that it has filled before, so a sync changes no metadata.
type warmPebbleStore struct{ pebbleStore }

// OpenWarmPebble opens a Pebble that has WAL files to reuse.
func OpenWarmPebble(s Setup) (Store, error) {
	store, err := openPebbleDB(s.Dir)
	if err != nil {
		return nil, err
	}
	// Each file gets more than is ever written between two trims.
	record := make([]byte, 128<<10)
	for range 3 {
		for n := 0; n < s.TrimBytes()*9/8 && err == nil; n += len(record) {
			err = store.LogData(record, pebble.NoSync)
		}
		err = errors.Join(err, store.Flush())
	}
	if err == nil && store.Metrics().WAL.ObsoleteFiles == 0 {
		err = errors.New("pebble kept no WAL file for reuse")
	}
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return warmPebbleStore{store}, nil
}

// Trim moves on to a recycled WAL file. LogData never fills the memtable, so Pebble would not do so itself.
func (p warmPebbleStore) Trim() error {
	_, err := p.AsyncFlush()
	return err
}
