package pebblefs_test

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2"

	"github.com/pmemkit/pmem/internal/testkit/enginetest"
	"github.com/pmemkit/pmem/pebblefs"
)

func TestThePagesSnippetsAreExamples(t *testing.T) {
	enginetest.CheckSnippets(t, "../docs/pebble-sqlite.md", "example_test.go", "../sqlitevfs/example_test.go")
}

func ExampleOpen() {
	root := tempDir()
	defer os.RemoveAll(root)
	dataDir, walDir := filepath.Join(root, "db"), filepath.Join(root, "db-wal")

	options := &pebble.Options{WALDir: walDir}      // a directory on pmem
	db, err := pebblefs.Open(dataDir, options, nil) // was pebble.Open(dataDir, options)
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()

	fmt.Println(db.Set([]byte("key"), []byte("value"), pebble.Sync))
	// Output: <nil>
}

func ExampleOpen_checkpoint() {
	root := tempDir()
	defer os.RemoveAll(root)
	backupDir, emptyDir := filepath.Join(root, "backup"), filepath.Join(root, "new-wal")
	db, err := pebblefs.Open(filepath.Join(root, "db"), &pebble.Options{WALDir: filepath.Join(root, "db-wal")}, nil)
	if err != nil {
		log.Fatal(err)
	}
	if err := db.Set([]byte("key"), []byte("value"), pebble.Sync); err != nil {
		log.Fatal(err)
	}

	err = db.Checkpoint(backupDir, pebble.WithFlushedWAL())
	if err := errors.Join(err, db.Close()); err != nil {
		log.Fatal(err)
	}

	restored, err := pebblefs.Open(backupDir, &pebble.Options{WALDir: emptyDir}, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer restored.Close()
	value, closer, err := restored.Get([]byte("key"))
	if err != nil {
		log.Fatal(err)
	}
	defer closer.Close()
	fmt.Println(string(value))
	// Output: value
}

func tempDir() string {
	dir, err := os.MkdirTemp("", "pebblefs")
	if err != nil {
		log.Fatal(err)
	}
	return dir
}
