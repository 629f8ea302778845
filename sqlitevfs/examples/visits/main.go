// Visits records each of its runs in an SQLite database, whose WAL may be on pmem.
//
//	go run ./examples/visits DATABASE [WAL_DIR]
package main

import (
	"database/sql"
	"errors"
	"fmt"
	"log"
	"net/url"
	"os"

	_ "github.com/ncruces/go-sqlite3/driver"

	"github.com/pmemkit/pmem/sqlitevfs"
)

func main() {
	var opts sqlitevfs.Options
	if len(os.Args) == 3 {
		opts.WALDir = os.Args[2]
	} else if len(os.Args) != 2 {
		log.Fatal("usage: visits DATABASE [WAL_DIR]")
	}
	if err := sqlitevfs.Register("pmem", &opts); err != nil {
		log.Fatal(err)
	}
	db, err := sql.Open("sqlite3", "file:"+url.PathEscape(os.Args[1])+"?vfs=pmem&_pragma=journal_mode(wal)")
	if err != nil {
		log.Fatal(err)
	}
	number, err := visit(db)
	if err := errors.Join(err, db.Close()); err != nil {
		log.Fatal(err)
	}
	fmt.Println("visit", number)
}

func visit(db *sql.DB) (number int64, err error) {
	if _, err := db.Exec("CREATE TABLE IF NOT EXISTS visits (at TEXT DEFAULT CURRENT_TIMESTAMP)"); err != nil {
		return 0, err
	}
	result, err := db.Exec("INSERT INTO visits DEFAULT VALUES") // durable on return
	if err != nil {
		return 0, err
	}
	return result.LastInsertId()
}
