//go:build linux

package queues

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"go.etcd.io/bbolt"
)

// ackDelay is how long the log lets acknowledgements wait.
const ackDelay = 500 * time.Millisecond

var recordsBucket, cursorsBucket = []byte("records"), []byte("cursors")

// boltQueue has the log's durability: a record is synced before put returns, and acknowledgements wait in memory to be
// stored together, in the transaction that deletes what they release.
type boltQueue struct {
	db      *bbolt.DB
	acked   [readers]atomic.Uint64
	arrived [readers]chan struct{}
	closing chan struct{}
	stopped chan error
}

func openBolt(l load) (queue, error) {
	if err := os.Mkdir(l.Dir, 0o700); err != nil {
		return nil, err
	}
	// The free list is rebuilt after a crash, and a large mapping keeps growth from waiting for the readers.
	options := &bbolt.Options{NoFreelistSync: true, FreelistType: bbolt.FreelistMapType, InitialMmapSize: 1 << 30}
	db, err := bbolt.Open(filepath.Join(l.Dir, "queue.db"), 0o600, options)
	if err != nil {
		return nil, err
	}
	// A commit starts once every producer has joined it. By default it would wait 10 ms for a thousand.
	db.MaxBatchSize, db.MaxBatchDelay = l.Producers, time.Millisecond
	err = db.Update(func(tx *bbolt.Tx) error {
		_, records := tx.CreateBucket(recordsBucket)
		_, cursors := tx.CreateBucket(cursorsBucket)
		return errors.Join(records, cursors)
	})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	q := &boltQueue{db: db, closing: make(chan struct{}), stopped: make(chan error)}
	for reader := range readers {
		q.arrived[reader] = make(chan struct{}, 1)
	}
	go func() { q.stopped <- q.syncUntilClosed() }()
	return q, nil
}

func key(index uint64) []byte { return binary.BigEndian.AppendUint64(nil, index) }

func (q *boltQueue) put(record []byte) error {
	err := q.db.Batch(func(tx *bbolt.Tx) error {
		records := tx.Bucket(recordsBucket)
		records.FillPercent = 1 // Keys only rise.
		index, err := records.NextSequence()
		if err != nil {
			return err
		}
		return records.Put(key(index), record)
	})
	for _, arrived := range q.arrived {
		select {
		case arrived <- struct{}{}:
		default:
		}
	}
	return err
}

func (q *boltQueue) read(ctx context.Context, reader int, deliver func(uint64, []byte) bool) error {
	acked := &q.acked[reader]
	for more := true; more; {
		select {
		case <-q.arrived[reader]:
		case <-ctx.Done():
			return ctx.Err()
		}
		err := q.db.View(func(tx *bbolt.Tx) error {
			cursor := tx.Bucket(recordsBucket).Cursor()
			for k, record := cursor.Seek(key(acked.Load() + 1)); k != nil; k, record = cursor.Next() {
				index := binary.BigEndian.Uint64(k)
				more = deliver(index, bytes.Clone(record)) // The log's records may be kept too.
				if !more {
					break
				}
				acked.Store(index)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (q *boltQueue) sync() error {
	return q.db.Update(func(tx *bbolt.Tx) error {
		consumed := uint64(math.MaxUint64)
		for reader := range readers {
			acked := q.acked[reader].Load()
			consumed = min(consumed, acked)
			if err := tx.Bucket(cursorsBucket).Put([]byte{byte(reader)}, key(acked)); err != nil {
				return err
			}
		}
		// Going back to First after each deletion would walk the emptied pages again and again.
		records := tx.Bucket(recordsBucket)
		first, _ := records.Cursor().First()
		if first == nil {
			return nil
		}
		for index := binary.BigEndian.Uint64(first); index <= consumed; index++ {
			if err := records.Delete(key(index)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (q *boltQueue) syncUntilClosed() error {
	for {
		select {
		case <-q.closing:
			return nil
		case <-time.After(ackDelay):
			if err := q.sync(); err != nil {
				return err
			}
		}
	}
}

func (q *boltQueue) Close() error {
	close(q.closing)
	return errors.Join(<-q.stopped, q.db.Close())
}
