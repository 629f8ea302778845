package testlog

import (
	"encoding/binary"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/pmemkit/pmem/wal/internal/format"
)

// Downgrade returns the control file that a release of version 1 or 2 would have for a state. With marked, a backup
// has the mark that version 1 began without.
func Downgrade(state *format.Control, marked bool) []byte {
	le := binary.LittleEndian
	b := state.Encode()[:160]
	le.PutUint32(b[16:], 1)
	b[20], b[23] = 0, 0
	if state.Clean {
		b[20] = 1
	}
	if state.Backup != format.NoBackup && marked {
		copy(b[144:], le.AppendUint64([]byte("backup\x00\x00"), state.SourceEpoch))
	}
	if state.Gapped {
		le.PutUint32(b[16:], 2)
		b = le.AppendUint64(b, state.Gap.Index)
	}
	strings := []string{state.Buffer.Path, state.Buffer.Home}
	for _, key := range slices.Sorted(maps.Keys(state.Meta)) {
		strings = append(strings, key, string(state.Meta[key]))
	}
	for _, s := range strings {
		b = append(le.AppendUint16(b, uint16(len(s))), s...)
	}
	le.PutUint32(b[12:], uint32(len(b)))
	le.PutUint32(b[8:], crc32.Checksum(b[12:], crc32.MakeTable(crc32.Castagnoli)))
	file := make([]byte, format.ControlSize)
	copy(file, b)
	copy(file[format.SlotBlock:], b)
	return file
}
