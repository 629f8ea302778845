package main

import (
	"encoding/binary"
	"hash/crc32"
	"io"

	"github.com/pmemkit/pmem/walfile"
)

// headerSize is that of a record's checksum and length. The checksum covers the length, so zeros are no record.
const headerSize = 8

func encode(record []byte) []byte {
	frame := binary.LittleEndian.AppendUint32(make([]byte, 4), uint32(len(record)))
	frame = append(frame, record...)
	binary.LittleEndian.PutUint32(frame, crc32.ChecksumIEEE(frame[4:]))
	return frame
}

// decode returns a segment's records up to the first that is not whole, and the offset at which they end.
func decode(segment []byte) (records [][]byte, end int) {
	for rest := segment; len(rest) >= headerSize; rest = segment[end:] {
		size := headerSize + int64(binary.LittleEndian.Uint32(rest[4:]))
		if size > int64(len(rest)) || binary.LittleEndian.Uint32(rest) != crc32.ChecksumIEEE(rest[4:size]) {
			break
		}
		records = append(records, rest[headerSize:size])
		end += int(size)
	}
	return records, end
}

func readSegment(path string) ([]byte, error) {
	file, err := walfile.Open(path, &walfile.Options{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // only read
	return io.ReadAll(io.NewSectionReader(file, 0, file.Size()))
}
