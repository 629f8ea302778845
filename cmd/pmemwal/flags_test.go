package main

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "65536": 65536, "010": 10, "512B": 512,
		"64k": 64 << 10, "64kB": 64 << 10, "64Ki": 64 << 10, " 64 KiB ": 64 << 10,
		"16MB": 16 << 20, "1.5G": 3 << 29, ".5m": 1 << 19, "0.1K": 102, "2tib": 2 << 40,
		"9223372036854775807": math.MaxInt64,
	} {
		got, err := parseSize(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)

		again, err := parseSize(formatSize(want))
		require.NoError(t, err, text)
		assert.Equal(t, want, again, text)
	}
	for _, text := range []string{"", "M", "-1", "1.5", "65.536", "1,5G", "1e6", "0x10", "64iB", "64X", "9223372036854775808", "8388608T"} {
		_, err := parseSize(text)
		assert.Error(t, err, text)
	}
}

func TestFormatSizeNeverRounds(t *testing.T) {
	for size, want := range map[int64]string{
		0: "0 B", 256: "256 B", 8 << 10: "8 KiB", 128 << 20: "128 MiB", 1 << 30: "1 GiB", 1500: "1500 B", 1<<20 + 1: "1048577 B",
	} {
		assert.Equal(t, want, formatSize(size))
	}
}
