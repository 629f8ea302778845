//go:build linux

package engines

import (
	"encoding/binary"

	"github.com/cockroachdb/pebble/v2"

	"github.com/pmemkit/pmem/pebblefs"
)

type pebbleDB struct{ *pebble.DB }

// errorsOnlyLogger is Pebble's logger without its chatter.
type errorsOnlyLogger struct{ pebble.Logger }

func (errorsOnlyLogger) Infof(string, ...any) {}

func openPebble(r request) (database, error) {
	open := pebble.Open
	if r.Adapter {
		open = func(dir string, o *pebble.Options) (*pebble.DB, error) { return pebblefs.Open(dir, o, nil) }
	}
	db, err := open(r.Dir, &pebble.Options{WALDir: r.WALDir, Logger: errorsOnlyLogger{pebble.DefaultLogger}})
	if err != nil {
		return nil, err
	}
	return pebbleDB{db}, nil
}

func pebbleKey(key int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(key)) }

func (p pebbleDB) load(first, count int64, value func(int64) []byte) error {
	batch := p.NewBatch()
	defer batch.Close() //nolint:errcheck // it only frees the batch
	for key := first; key < first+count; key++ {
		if err := batch.Set(pebbleKey(key), value(key), nil); err != nil {
			return err
		}
	}
	return batch.Commit(pebble.NoSync)
}

func (p pebbleDB) put(_ int, key int64, value []byte) error {
	return p.Set(pebbleKey(key), value, pebble.Sync)
}

func (p pebbleDB) get(_ int, key int64) (int, error) {
	value, closer, err := p.Get(pebbleKey(key))
	if err != nil {
		return 0, err
	}
	return len(value), closer.Close()
}
