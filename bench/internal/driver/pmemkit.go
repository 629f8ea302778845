//go:build linux

package driver

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/wal"
)

// Pmemkit is our log as a Store.
type Pmemkit struct{ *wal.Log }

// OpenPmemkit opens a log, checks its medium and warms it.
func OpenPmemkit(s Setup) (Store, error) {
	log, err := wal.Open(s.Dir, &wal.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	store := Pmemkit{Log: log}
	if medium := log.Stats().Medium; (medium != pmem.MediumFile) != s.Pmem {
		err = fmt.Errorf("%s has the wrong medium for this suite: %v", s.Dir, medium)
	} else {
		err = store.Warm(s)
	}
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	return store, nil
}

// Warm gets past a new log's small segments, which add up to one of full size,
// and takes a trimmed log once round its working set and a bit.
func (p Pmemkit) Warm(s Setup) error {
	record := make([]byte, 256<<10)
	if s.Growing {
		return p.Append(record, s.WorkingSet()/3/len(record))
	}
	for range 6 {
		if err := errors.Join(p.Append(record, s.TrimBytes()/len(record)), p.Trim()); err != nil {
			return err
		}
	}
	return nil
}

// Append implements Store.
func (p Pmemkit) Append(record []byte, count int) error {
	for range count {
		if _, err := p.Log.Append(record); err != nil {
			return err
		}
	}
	return nil
}

// Trim implements Trimmer.
func (p Pmemkit) Trim() error {
	_, next := p.Bounds()
	return p.TruncateFront(next)
}
