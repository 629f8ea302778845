// Snapshot counts words across runs. It is the guide's recipe for snapshots and replay, as a whole program.
//
//	go run ./examples/snapshot DIR WORD...
//
// Each word is a record. Once ten of them are in the log, the counts are saved and the log is truncated.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

const recordsPerSnapshot = 10

// State is the counts as they were after the record at Applied.
type State struct {
	LogID   string
	Applied uint64
	Counts  map[string]int
}

func main() {
	if len(os.Args) < 2 {
		fmt.Fprintln(os.Stderr, "usage: snapshot DIR WORD...")
		os.Exit(2)
	}
	counts, err := count(os.Args[1], os.Args[2:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "snapshot:", err)
		os.Exit(1)
	}
	fmt.Println(counts)
}

func count(dir string, words []string) (counts map[string]int, err error) {
	// The log comes first, because its lock guards the snapshot too.
	log, err := wal.Open(filepath.Join(dir, "log"), nil)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, log.Close()) }()

	path := filepath.Join(dir, "snapshot")
	state, err := load(path, log.Stats().ID)
	if err != nil {
		return nil, err
	}
	if err := replay(log, state); err != nil {
		return nil, err
	}
	for _, word := range words {
		index, err := log.Append([]byte(word))
		if err != nil {
			return nil, err
		}
		state.apply(index, []byte(word))
	}
	first, next := log.Bounds()
	if next-first < recordsPerSnapshot {
		return state.Counts, nil
	}
	return state.Counts, compact(log, state, path)
}

func replay(log *wal.Log, state *State) error {
	for record, err := range log.Scan(state.Applied + 1) {
		if err != nil {
			return err // ErrNotFound if the snapshot and the log do not meet
		}
		state.apply(record.Index, record.Data)
	}
	return nil
}

func compact(log *wal.Log, state *State, path string) error {
	if err := state.save(path); err != nil { // durable before any record goes
		return err
	}
	return log.TruncateFront(state.Applied + 1)
}

func (s *State) apply(index uint64, word []byte) {
	// JSON holds only UTF-8, so a word is counted under its quoted form.
	s.Counts[fmt.Sprintf("%q", word)]++
	s.Applied = index
}

// load returns the snapshot at path, or an empty state if there is none.
func load(path, logID string) (*State, error) {
	state := &State{LogID: logID, Counts: map[string]int{}}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return state, nil
	}
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, state); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	}
	if state.LogID != logID {
		return nil, fmt.Errorf("%s belongs to another log", path)
	}
	return state, nil
}

// save replaces the file at path. A crash leaves the old snapshot or the new.
func (s *State) save(path string) error {
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	temp := path + ".tmp"
	if err := os.RemoveAll(temp); err != nil {
		return err
	}
	file, err := walfile.Create(temp, int64(len(data)), nil)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(data, 0)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return walfile.Rename(temp, path)
}
