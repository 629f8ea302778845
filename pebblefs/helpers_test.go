package pebblefs_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/enginetest"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/pebblefs"
)

func TestMain(m *testing.M) { enginetest.Main(m, enginetest.Engine{Name: "pebble", Open: openStore}) }

func openStore(c enginetest.Config) (_ enginetest.Store, err error) {
	var s store
	if c.Plain {
		s.DB, err = pebble.Open(c.Dir, options(c.WALDir))
	} else {
		s.DB, err = pebblefs.Open(c.Dir, options(c.WALDir), &pebblefs.Options{RequirePmem: c.RequirePmem})
	}
	return s, err
}

const memTableSize = 256 << 10 // small, so that WALs rotate often

func options(walDir string) *pebble.Options {
	return &pebble.Options{WALDir: walDir, MemTableSize: memTableSize, FormatMajorVersion: pebble.FormatNewest, Logger: quiet{}}
}

type quiet struct{}

func (quiet) Infof(string, ...any)              {}
func (quiet) Errorf(string, ...any)             {}
func (quiet) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

type store struct{ *pebble.DB }

func (s store) Put(key int, value []byte) error {
	return s.Set(binary.BigEndian.AppendUint32(nil, uint32(key)), value, pebble.Sync)
}

func (s store) Scan(each func(key int, value []byte)) error {
	rows, err := s.NewIter(nil)
	if err != nil {
		return err
	}
	for rows.First(); rows.Valid(); rows.Next() {
		each(int(binary.BigEndian.Uint32(rows.Key())), rows.Value())
	}
	return errors.Join(rows.Error(), rows.Close())
}

// newDirs returns the paths of a database and of its WAL directory, which do not exist yet.
func newDirs(t *testing.T) (dir, walDir string) {
	root := testenv.MemDir(t)
	return filepath.Join(root, "data"), filepath.Join(root, "wal é")
}

func open(t *testing.T, dir string, o *pebble.Options) store {
	t.Helper()
	db, err := pebblefs.Open(dir, o, nil)
	require.NoError(t, err)
	return store{db}
}

// openAs opens a database with plain Pebble, or with the adapter.
func openAs(t *testing.T, plain bool, dir string, o *pebble.Options) store {
	t.Helper()
	if !plain {
		return open(t, dir, o)
	}
	db, err := pebble.Open(dir, o)
	require.NoError(t, err)
	return store{db}
}

// write makes the first writer's writes from one number up to another.
func write(t *testing.T, s store, from, through int) {
	t.Helper()
	for n := from; n <= through; n++ {
		require.NoError(t, enginetest.Write(s, 0, n))
	}
}

// countAndClose returns how many of the first writer's writes the database holds.
func countAndClose(t *testing.T, s store) int {
	t.Helper()
	counts, err := enginetest.Check(s)
	require.NoError(t, errors.Join(err, s.Close()))
	return counts[0]
}

func logs(t *testing.T, dir string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".log" {
			names = append(names, entry.Name())
		}
	}
	return names
}
