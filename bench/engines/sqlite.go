//go:build linux

package engines

import (
	"errors"
	"net/url"
	"path/filepath"

	"github.com/ncruces/go-sqlite3"

	"github.com/pmemkit/pmem/sqlitevfs"
)

const sqliteSetup = `PRAGMA busy_timeout=60000; PRAGMA journal_mode=wal; PRAGMA synchronous=full;
CREATE TABLE IF NOT EXISTS t (k INTEGER PRIMARY KEY, v BLOB)`

// sqliteDB has a connection for each client.
type sqliteDB []connection

type connection struct {
	*sqlite3.Conn
	upsert, lookup *sqlite3.Stmt
}

func openSQLite(r request) (database, error) {
	vfs := "os"
	if r.Adapter {
		vfs = "pmem"
		if err := sqlitevfs.Register(vfs, &sqlitevfs.Options{WALDir: r.WALDir}); err != nil {
			return nil, err
		}
	}
	uri := "file:" + (&url.URL{Path: filepath.Join(r.Dir, "bench.db")}).EscapedPath() + "?vfs=" + vfs
	db := make(sqliteDB, r.Clients)
	for i := range db {
		if err := db[i].open(uri); err != nil {
			return nil, errors.Join(err, db.Close())
		}
	}
	return db, nil
}

func (c *connection) open(uri string) (err error) {
	if c.Conn, err = sqlite3.Open(uri); err != nil {
		return err
	}
	if err := c.Exec(sqliteSetup); err != nil {
		return err
	}
	if c.upsert, _, err = c.Prepare("INSERT INTO t VALUES (?, ?) ON CONFLICT DO UPDATE SET v = excluded.v"); err != nil {
		return err
	}
	c.lookup, _, err = c.Prepare("SELECT v FROM t WHERE k = ?")
	return err
}

func (s sqliteDB) load(first, count int64, value func(int64) []byte) (err error) {
	tx := s[0].Begin()
	defer tx.End(&err)
	for key := first; key < first+count && err == nil; key++ {
		err = s.put(0, key, value(key))
	}
	return err
}

func (s sqliteDB) put(client int, key int64, value []byte) error {
	upsert := s[client].upsert
	if err := errors.Join(upsert.BindInt64(1, key), upsert.BindBlob(2, value)); err != nil {
		return err
	}
	return upsert.Exec()
}

func (s sqliteDB) get(client int, key int64) (size int, err error) {
	lookup := s[client].lookup
	if err := lookup.BindInt64(1, key); err != nil {
		return 0, err
	}
	if lookup.Step() {
		size = len(lookup.ColumnRawBlob(0))
	}
	return size, errors.Join(lookup.Err(), lookup.Reset())
}

func (s sqliteDB) Close() (err error) {
	for _, c := range s {
		err = errors.Join(err, c.upsert.Close(), c.lookup.Close(), c.Close())
	}
	return err
}
