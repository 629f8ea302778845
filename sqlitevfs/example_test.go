package sqlitevfs_test

import (
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	_ "github.com/ncruces/go-sqlite3/driver"
	"github.com/ncruces/go-sqlite3/vfs"

	"github.com/pmemkit/pmem/sqlitevfs"
)

func Example() {
	dir, err := os.MkdirTemp("", "sqlitevfs")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	defer vfs.Unregister("pmem")
	if err := visitAndBackUp(dir, filepath.Join(dir, "app.db"), filepath.Join(dir, "backup.db")); err != nil {
		fmt.Println(err)
	}
	// Output: visits in the backup: 1
}

func visitAndBackUp(walDir, path, backupPath string) error {
	err := sqlitevfs.Register("pmem", &sqlitevfs.Options{WALDir: walDir})
	if err != nil {
		return err
	}
	db, err := sql.Open("sqlite3", "file:"+path+"?vfs=pmem&_pragma=journal_mode(wal)")
	if err != nil {
		return err
	}
	defer db.Close()

	if _, err := db.Exec("CREATE TABLE visits (who); INSERT INTO visits VALUES ('me')"); err != nil {
		return err
	}
	if _, err := db.Exec("VACUUM INTO ?", backupPath); err != nil {
		return err
	}
	return printVisits(backupPath)
}

// printVisits needs neither the VFS nor the WAL.
func printVisits(path string) error {
	db, err := sql.Open("sqlite3", path)
	if err != nil {
		return err
	}
	defer db.Close()
	var visits int
	if err := db.QueryRow("SELECT count(*) FROM visits").Scan(&visits); err != nil {
		return err
	}
	fmt.Println("visits in the backup:", visits)
	return nil
}
