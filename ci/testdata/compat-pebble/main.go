// This program checks the rows of a Pebble database, and adds more. ci/compat builds it with each commit's pebblefs.
package main

import (
	"bytes"
	"flag"
	"fmt"
	"log"
	"os"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/wal"

	"github.com/pmemkit/pmem/pebblefs"
)

func main() {
	walDir := flag.String("wal", "", "the WAL directory")
	secondary := flag.String("secondary", "", "the directory to fail over to")
	have := flag.Int("have", 0, "how many rows there must be")
	add := flag.Int("add", 0, "how many rows to add")
	checkpoint := flag.String("checkpoint", "", "where to make a checkpoint at the end")
	kill := flag.Bool("kill", false, "end by a kill, not by Close")
	flag.Parse()

	o := &pebble.Options{WALDir: *walDir, MemTableSize: 256 << 10, Logger: quiet{pebble.DefaultLogger}}
	if *secondary != "" {
		o.WALFailover = &pebble.WALFailoverOptions{Secondary: wal.Dir{FS: vfs.Default, Dirname: *secondary}}
	}
	db, err := pebblefs.Open(flag.Arg(0), o, nil)
	check(err)
	checkRows(db, *have)
	for n := *have; n < *have+*add; n++ {
		check(db.Set(key(n), value(n), pebble.Sync))
	}
	if *checkpoint != "" {
		check(db.Checkpoint(*checkpoint))
	}
	if *kill {
		self, err := os.FindProcess(os.Getpid())
		check(err)
		check(self.Kill())
	}
	check(db.Close())
}

func checkRows(db *pebble.DB, want int) {
	rows, err := db.NewIter(nil)
	check(err)
	n := 0
	for rows.First(); rows.Valid(); rows.Next() {
		if !bytes.Equal(rows.Key(), key(n)) || !bytes.Equal(rows.Value(), value(n)) {
			log.Fatalf("row %d is lost or wrong", n)
		}
		n++
	}
	check(rows.Close())
	if n != want {
		log.Fatalf("there are %d rows, not %d", n, want)
	}
}

func key(n int) []byte   { return fmt.Appendf(nil, "%08d", n) }
func value(n int) []byte { return bytes.Repeat(key(n), 500) }

type quiet struct{ pebble.Logger }

func (quiet) Infof(string, ...any) {}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
