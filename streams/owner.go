package streams

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"

	"github.com/pmemkit/pmem/internal/streams/format"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal"
)

// Owner is the wal.Options.Owner of a set's log.
const Owner = "pmemkit/streams"

const (
	// ownedSince is the first version of the log's format that names an owner.
	ownedSince = 3
	// rescueReach is how many records from its end a log with no owner is searched for a sign that it is a set's.
	rescueReach = 4096
)

// openLog opens a set's log, and leaves any other as it is.
func (s *Set) openLog(o wal.Options) (*wal.Log, error) {
	// A writer becomes the owner of an older log that names none, so a reader looks first, unless the log has a
	// reserve, which under those formats only a set had.
	if _, err := vfs.Stat(s.dir + "/reserve"); err == nil && !o.ReadOnly {
		return wal.Open(s.dir, &o)
	}
	look := o
	look.ReadOnly, look.RequirePmem = true, o.RequirePmem && o.ReadOnly
	log, err := wal.Open(s.dir, &look)
	if errors.Is(err, fs.ErrNotExist) {
		return wal.Open(s.dir, &o)
	}
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(checkKey(log, o.Key), checkOwner(log, o.ReadOnly)); err != nil {
		return nil, errors.Join(s.wrap("open", err), log.Close())
	}
	if o.ReadOnly {
		return log, nil
	}
	_ = log.Close() // only read
	return wal.Open(s.dir, &o)
}

// checkKey refuses a reader without the key, to whom the log shows no meta.
func checkKey(log *wal.Log, key []byte) error {
	keys := log.Stats().Keys
	if len(keys) > 0 && key == nil {
		return fmt.Errorf("%w: it is encrypted, with key %s, and no key was given", wal.ErrKey, keys[0])
	}
	return nil
}

// checkOwner judges a log that names no owner by what it holds: an older set names none once its control file has been
// rebuilt. An empty log is left for wal to judge, which it does only for a writer.
func checkOwner(log *wal.Log, readOnly bool) error {
	stats := log.Stats()
	switch {
	case stats.Owner == Owner:
		return nil
	case stats.Owner != "":
		return fmt.Errorf("%w: it belongs to %q, and is not a set of streams", wal.ErrOwner, stats.Owner)
	}
	plain := len(log.MetaKeys()) > 0
	if stats.Next == 1 {
		plain = plain || readOnly && stats.Version >= ownedSince
	} else {
		plain = plain || !endsInBatches(log, stats.First, stats.Next)
	}
	if plain {
		return fmt.Errorf("%w: it is a plain log, and not a set of streams", wal.ErrOwner)
	}
	return nil
}

func endsInBatches(log *wal.Log, first, next uint64) bool {
	for index := next - 1; index >= first && next-index <= rescueReach; index-- {
		data, _ := log.Read(index) // one that cannot be read is no sign
		_, ok := format.ParseHeader(data, index)
		if ok {
			return true
		}
	}
	return false
}
