package format

import (
	"hash/crc32"
	"hash/fnv"
)

// ShutdownsSize is the length of a shutdown count, which follows a buffer's header, or a slot of version 1 or 2:
//
//	0     4     12       20      28
//	+-----+-----+--------+-------+
//	| CRC | key | device | count |
//	+-----+-----+--------+-------+
//
// The key is the buffer's EndKey, or the slot's generation. It tells bytes that are left from earlier.
const ShutdownsSize = 28

// Shutdowns is how many unsafe shutdowns a device has counted. The zero value says that this is unknown.
type Shutdowns struct {
	Device uint64 // DeviceOf its identity
	Count  uint64
}

// DeviceOf returns the hash of a device's identity, which is never 0.
func DeviceOf(id string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(id)) // cannot fail
	return max(h.Sum64(), 1)
}

// Known reports whether s is the count of some device.
func (s Shutdowns) Known() bool { return s.Device != 0 }

// RoseTo reports whether now is a higher count of the same device.
func (s Shutdowns) RoseTo(now Shutdowns) bool {
	return s.Known() && now.Device == s.Device && now.Count > s.Count
}

// Encode returns the count's bytes, or none if it is unknown.
func (s Shutdowns) Encode(key uint64) []byte {
	if !s.Known() {
		return nil
	}
	b := le.AppendUint64(le.AppendUint64(le.AppendUint64(make([]byte, 4, ShutdownsSize), key), s.Device), s.Count)
	le.PutUint32(b, crc32.Checksum(b[4:], castagnoli))
	return b
}

// ParseShutdowns decodes the count at the start of b. One that is damaged or has another key is unknown.
func ParseShutdowns(b []byte, key uint64) Shutdowns {
	if len(b) < ShutdownsSize || le.Uint32(b) != crc32.Checksum(b[4:ShutdownsSize], castagnoli) ||
		le.Uint64(b[4:]) != key || le.Uint64(b[12:]) == 0 {
		return Shutdowns{}
	}
	return Shutdowns{Device: le.Uint64(b[12:]), Count: le.Uint64(b[20:])}
}
