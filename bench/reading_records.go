package main

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
)

// storedLog describes a log of equal records, from index 1, that each begin with their index.
type storedLog struct {
	Library, Dir string
	Size         int
	Records      uint64
}

// fill passes the records from first on to write, in large batches whose memory is reused.
func (s storedLog) fill(first uint64, write func(first uint64, batch [][]byte) error) error {
	const batchBytes = 4 << 20
	batch := make([][]byte, min(s.Records+1-first, uint64(batchBytes/s.Size)))
	data := make([]byte, len(batch)*s.Size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // It cannot fail.
	for ; first <= s.Records; first += uint64(len(batch)) {
		batch = batch[:min(uint64(len(batch)), s.Records+1-first)]
		for i := range batch {
			batch[i] = data[i*s.Size:][:s.Size]
			binary.LittleEndian.PutUint64(batch[i], first+uint64(i))
		}
		if err := write(first, batch); err != nil {
			return err
		}
	}
	return nil
}

func (s storedLog) check(index uint64, data []byte) error {
	if len(data) != s.Size || binary.LittleEndian.Uint64(data) != index {
		return fmt.Errorf("%s: record %d is not what was written", s.Dir, index)
	}
	return nil
}

func (s storedLog) readAndCheck(read func(uint64) ([]byte, error), index uint64) error {
	data, err := read(index)
	if err != nil {
		return err
	}
	return s.check(index, data)
}
