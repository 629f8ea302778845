// Package enginetest crashes a database engine under concurrent writers, and checks that it keeps what it has
// acknowledged. An adapter's tests provide the Engine, and their binary is also the worker that is crashed.
package enginetest

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
)

const (
	// Writers is how many goroutines write.
	Writers = 4
	// window is how many rows each of them has, and overwrites in turn, so that a check stays short.
	window = 512
)

// Store is an open database. Put is safe for concurrent use, and durable on return.
type Store interface {
	Put(key int, value []byte) error
	Scan(each func(key int, value []byte)) error
	Close() error
}

// Engine opens a database, through the adapter or without it.
type Engine struct {
	Name string
	Open func(c Config) (Store, error)
}

// Config says where a database is, and how to open it.
type Config struct {
	Dir, WALDir string
	Plain       bool // without the adapter
	RequirePmem bool
}

// Main is a TestMain. Given -engine.dir, the binary is a worker: it checks the database, prints "NAME found WRITER COUNT"
// for each writer, and then writes until it is killed, printing "NAME acked WRITER COUNT" after each write.
func Main(m *testing.M, engine Engine) {
	var c Config
	flag.StringVar(&c.Dir, "engine.dir", "", "be a worker on this database")
	flag.StringVar(&c.WALDir, "engine.wal", "", "the worker's WAL directory")
	flag.BoolVar(&c.Plain, "engine.plain", false, "the worker goes without the adapter")
	flag.BoolVar(&c.RequirePmem, "engine.require-pmem", false, "the worker requires pmem")
	checkOnly := flag.Bool("engine.check", false, "the worker only checks the database")
	if flag.Parse(); c.Dir == "" {
		m.Run()
		return
	}
	if err := work(engine, c, *checkOnly); err != nil {
		fmt.Printf("%s failed: %v\n", engine.Name, err)
		os.Exit(1)
	}
}

func work(engine Engine, c Config, checkOnly bool) error {
	store, err := engine.Open(c)
	if err != nil {
		return err
	}
	counts, err := Check(store)
	if err != nil {
		return err
	}
	for writer, count := range counts {
		fmt.Println(engine.Name, "found", writer, count)
	}
	if checkOnly {
		return store.Close()
	}
	failed := make(chan error)
	for writer, count := range counts {
		go func() {
			for n := count + 1; ; n++ {
				if err := Write(store, writer, n); err != nil {
					failed <- err
					return
				}
				fmt.Println(engine.Name, "acked", writer, n)
			}
		}()
	}
	return <-failed
}

// Write makes a writer's nth write, counting from 1.
func Write(store Store, writer, n int) error { return store.Put(key(writer, n), value(writer, n)) }

func key(writer, n int) int { return writer*window + n%window }

func value(writer, n int) []byte {
	random := rand.New(rand.NewPCG(uint64(writer), uint64(n)))
	v := fmt.Appendf(nil, "%d:", n)
	for range random.IntN([]int{16, 16, 128, 800}[n%4]) {
		v = strconv.AppendUint(v, random.Uint64(), 36)
	}
	return v
}

// Check returns how many writes each writer has made. It fails unless the rows are just what those leave.
func Check(store Store) (counts [Writers]int, err error) {
	rows := map[int][]byte{}
	err = store.Scan(func(key int, value []byte) {
		rows[key] = bytes.Clone(value)
		number, _, _ := bytes.Cut(value, []byte(":"))
		n, _ := strconv.Atoi(string(number)) // a row without one matches no write below
		counts[key/window%Writers] = max(counts[key/window%Writers], n)
	})
	if err != nil {
		return counts, err
	}
	for writer, count := range counts {
		for n := max(count-window, 0) + 1; n <= count; n++ {
			if !bytes.Equal(rows[key(writer, n)], value(writer, n)) {
				return counts, fmt.Errorf("writer %d has made %d writes, and number %d is lost or wrong", writer, count, n)
			}
			delete(rows, key(writer, n))
		}
	}
	if len(rows) > 0 {
		return counts, fmt.Errorf("%d rows were never written", len(rows))
	}
	return counts, nil
}
