package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal"
)

func noonInBerlin(t testing.TB) time.Time {
	zone, err := time.LoadLocation("Europe/Berlin")
	require.NoError(t, err)
	return time.Date(2026, 5, 10, 12, 0, 0, 0, zone)
}

func TestParseTime(t *testing.T) {
	now := noonInBerlin(t)
	for want, texts := range map[string][]string{
		"2026-05-10T10:00:00Z": {"now", "0", "12:00"},
		"2026-05-10T09:00:00Z": {"an hour ago", "3600s", "060m"},
		"2026-05-10T08:00:00Z": {"2h", "-2h", "2 hours ago", " 2  Hours\u00a0AGO\n", "10:00:00"},
		"2026-05-10T08:30:00Z": {"90 min", "1h30m", "1.5h", "1 hour, 30 minutes ago"},
		"2026-05-07T10:00:00Z": {"3d", "3 days"},
		"2026-05-09T22:00:00Z": {"today", "2026-05-10", "2026-5-10"},
		"2026-05-08T22:00:00Z": {"Yesterday"},
		"2026-01-02T13:30:00Z": {
			"2026-01-02 14:30", "2026-01-02T14:30", "2026-01-02 14:30:00.000", "2026-01-02t13:30:00z",
			"2026-01-02 13:30 UTC", "2026-01-02T08:30-05:00", "2026-01-02 15:30:00 +0200", "2026-01-02 15:30:00+02",
		},
		"2026-10-25T02:00:00Z": {"2026-10-25 03:00"},
	} {
		for _, text := range texts {
			got, err := parseTime(text, now)
			require.NoError(t, err, text)
			assert.Equal(t, want, formatTime(got.UTC()), text)
		}
	}
	for want, texts := range map[string][]string{
		"want a time": {
			"", "ago", "5", "1h30", "1,5h", "+2h", "2 months", "01/02/2026", "01-02-2026", "2026-02-30", "25:00",
			"2026-01-02 14:30 EST", "2026-01-02 2:30 pm", strings.Repeat("1s", 51),
		},
		"months or minutes": {"3M"},
		"292 years":         {"99999999w", "15000w 15000w"},
		"skip or repeat":    {"2026-03-29 02:30", "2026-10-25 02:30"},
	} {
		for _, text := range texts {
			_, err := parseTime(text, now)
			assert.ErrorContains(t, err, want, text)
		}
	}
}

func FuzzParseTime(f *testing.F) {
	for _, text := range []string{"2 hours ago", "1h30.5m", "a day", "2026-05-01 14:30", "2026-05-01T14:30Z", "9:15"} {
		f.Add(text)
	}
	now := noonInBerlin(f)
	f.Fuzz(func(t *testing.T, text string) {
		at, timeErr := parseTime(text, now)
		duration, err := parseDuration(text)
		if err == nil {
			require.NoError(t, timeErr)
			require.GreaterOrEqual(t, duration, time.Duration(0))
			require.Equal(t, duration, now.Sub(at))
		}
		at = at.UTC()
		if timeErr == nil && at.Year() >= 0 && at.Year() <= 9999 {
			again, err := parseTime(at.Format(time.RFC3339Nano), now)
			require.NoError(t, err)
			require.True(t, at.Equal(again))
		}
	})
}

// hourlyLog holds a to d. The clock of a synctest bubble makes them 4, 3, 2 and 1 hours old.
func hourlyLog(t *testing.T) string {
	dir := t.TempDir()
	for _, record := range []string{"a", "b", "c", "d"} {
		succeed(t, record, "append", dir)
		time.Sleep(time.Hour)
	}
	return dir
}

func TestDumpOfAPeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := hourlyLog(t)
		for flags, want := range map[string]string{
			"--since 3h":                     "bcd",
			"--since 179m":                   "cd",
			"--since now":                    "",
			"--since 0001-01-01T00:00Z":      "abcd",
			"--until 2h":                     "abc",
			"--until 1h59m59.9s":             "abc",
			"--until 2h1s":                   "ab",
			"--until 5h":                     "",
			"--until 9999-12-31":             "abcd",
			"--since 3h --until 2h":          "bc",
			"--since 2h --last 3":            "cd",
			"--since 4h --until 2h --last 2": "bc",
			"--since 3h --to 3 --follow":     "bc",
			"--since 1h --to 2":              "",
			"--from 2 --until 2h":            "bc",
		} {
			got := succeed(t, "", append([]string{"dump", dir}, strings.Fields(flags)...)...)
			assert.Equal(t, want, strings.ReplaceAll(got, "\n", ""), flags)
		}
		text := succeed(t, "", "info", dir)
		assert.Contains(t, text, "oldest:  "+formatTime(time.Now().Add(-4*time.Hour)))
		assert.Contains(t, text, "newest:  "+formatTime(time.Now().Add(-time.Hour)))
	})
}

func TestDumpMeetsDamageAtTheEndsOfAPeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		for _, record := range []string{"early", "spoiled", "late"} {
			succeed(t, record, "append", dir)
			time.Sleep(time.Hour)
		}
		paths, err := filepath.Glob(filepath.Join(dir, "*.wal"))
		require.NoError(t, err)
		content, err := os.ReadFile(paths[0])
		require.NoError(t, err)
		content[bytes.Index(content, []byte("spoiled"))] ^= 1
		require.NoError(t, os.WriteFile(paths[0], content, 0o600))
		for flag, want := range map[string]string{"--until=90m": "early\n", "--since=150m": "late\n"} {
			got := pmemwal("", "dump", dir, flag, "--skip-damage")
			assert.Equal(t, exitFailed, got.status, flag)
			assert.Equal(t, want, got.stdout, flag)
		}
	})
}

func TestAppendDropsByAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := hourlyLog(t)
		succeed(t, "", "append", dir, "--max-age", "150 min")
		assert.Equal(t, "c\nd\n", succeed(t, "", "dump", dir))
	})
}

func TestAppendCapsTheDisk(t *testing.T) {
	input := strings.Repeat(strings.Repeat("x", 9999)+"\n", 300)
	dir := t.TempDir()
	failWith(t, wal.ErrFull.Error(), input, "append", dir, "--max-disk-size", "1M")
	succeed(t, input, "append", dir, "--max-disk-size", "1M", "--drop-oldest")
	require.NoError(t, withReadOnly(dir, new(wal.Options), func(log *wal.Log) error {
		assert.LessOrEqual(t, log.Stats().DiskBytes, int64(1<<20))
		assert.Greater(t, log.Stats().Next, uint64(300))
		return nil
	}))
}
