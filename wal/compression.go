package wal

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/pack"
)

// Compression is a way to compress the records that share a commit. The zero value is none.
type Compression uint8

const (
	// S2 is the faster.
	S2 = Compression(pack.S2)
	// Zstd stores less. It runs at zstd's fastest level.
	Zstd = Compression(pack.Zstd)
)

var compressionNames = []string{"none", S2: "s2", Zstd: "zstd"}

// String returns "none", "s2" or "zstd".
func (c Compression) String() string {
	if int(c) >= len(compressionNames) {
		return fmt.Sprintf("Compression(%d)", uint8(c))
	}
	return compressionNames[c]
}

// MarshalText implements encoding.TextMarshaler.
func (c Compression) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText takes what String returns, in either case.
func (c *Compression) UnmarshalText(text []byte) error {
	at := slices.Index(compressionNames, strings.ToLower(strings.TrimSpace(string(text))))
	if at < 0 {
		return invalid("unknown compression %q; there are none, s2 and zstd", text)
	}
	*c = Compression(at)
	return nil
}

// KeySize is the length of a key.
const KeySize = pack.KeySize

// KeyID returns the name by which Stats and errors know a key of KeySize bytes. It gives nothing of the key away.
func KeyID(key []byte) string {
	if len(key) != KeySize {
		return ""
	}
	return pack.NewCodec(pack.Raw, [][]byte{key}).Key().String()
}

// Format implements fmt.Formatter. It prints zeros in place of the keys.
func (o Options) Format(f fmt.State, verb rune) {
	type fields Options
	o.Key, o.OldKeys = make([]byte, len(o.Key)), make([][]byte, len(o.OldKeys))
	_, _ = fmt.Fprintf(f, fmt.FormatString(f, verb), fields(o))
}

// keys returns Key and then OldKeys.
func (o *Options) keys() ([][]byte, error) {
	if o.Key == nil && len(o.OldKeys) == 0 {
		return nil, nil
	}
	keys := append([][]byte{o.Key}, o.OldKeys...)
	for i, key := range keys {
		name := "Key"
		if i > 0 {
			name = fmt.Sprintf("OldKeys[%d]", i-1)
		}
		if len(key) != KeySize {
			return nil, fmt.Errorf("%w: %w", ErrKey, invalid("%s has %d bytes, and needs %d", name, len(key), KeySize))
		}
	}
	return keys, nil
}

// neededKeys returns the KeyID of the log's key, and then those of the old ones that its records may need.
func neededKeys(state *format.Control) (ids []string) {
	if state.Owner.Key != 0 {
		ids = append(ids, state.Owner.Key.String())
	}
	for _, use := range state.NeededKeys() {
		if use.Key != state.Owner.Key {
			ids = append(ids, use.Key.String())
		}
	}
	return ids
}
