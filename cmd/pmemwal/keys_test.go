package main

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal"
)

func savedForms(key []byte) []string {
	digits := hex.EncodeToString(key)
	forms := []string{digits, strings.ToUpper(digits), "0x" + digits, digits[:60] + "\n" + digits[60:]}
	for _, encoding := range []*base64.Encoding{
		base64.StdEncoding, base64.RawStdEncoding, base64.URLEncoding, base64.RawURLEncoding,
	} {
		forms = append(forms, encoding.EncodeToString(key))
	}
	if !textOnly.Match(key) {
		forms = append(forms, string(key))
	}
	saved := []string{"\xff\xfe" + strings.Join(strings.Split(digits+"\r\n", ""), "\x00") + "\x00"}
	for _, form := range forms {
		saved = append(saved, form, form+"\n", form+"\r\n", "\ufeff"+form, "\ufeff"+form+"\r\n")
	}
	return saved
}

func FuzzKeyFile(f *testing.F) {
	middle := strings.Repeat("\xfb\xff", 14)
	for _, seed := range []string{"", "\ufeff" + middle + "\n", "ab" + middle + "\r\n", "abc" + middle + "\r"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		if key, err := parseKey(content); err == nil {
			require.Len(t, key, wal.KeySize)
		}
		want := append(bytes.Clone(content), make([]byte, wal.KeySize)...)[:wal.KeySize]
		for _, saved := range savedForms(want) {
			got, err := parseKey([]byte(saved))
			require.NoError(t, err, "%q", saved)
			require.Equal(t, want, got, "%q", saved)
		}
	})
}

func TestABadKeyFileIsNamedAndNotShown(t *testing.T) {
	t.Chdir(t.TempDir())
	refuse := func(want string, flags ...string) {
		got := pmemwal("one\n", append([]string{"append", "log"}, flags...)...)
		assert.Equal(t, exitUsage, got.status)
		assert.Contains(t, got.stderr, want)
		assert.NotContains(t, got.stderr, "c0de")
		assert.NoDirExists(t, "log")
	}
	for content, want := range map[string]string{
		"\n":                                "is empty",
		strings.Repeat("c0de", 8):           "32 hex digits",
		strings.Repeat("c0de", 8) + "\n":    "32 hex digits",
		strings.Repeat("c0de", 7) + "xyz\n": "23 bytes in base64",
		strings.Repeat("c0de", 300):         "more than 1024 bytes",
		"c0de\xff":                          "5 raw bytes",
		"KEY=c0de":                          "neither hex nor base64",
	} {
		require.NoError(t, os.WriteFile("key", []byte(content), 0o600))
		refuse(want, "--key-file", "key")
	}
	refuse("not the key itself", "--key-file", strings.Repeat("c0de", 16))
	refuse("path is empty", "--key-file", "")
	refuse("missing", "--key-file", "missing")
	refuse("more than once", "--key-file", "key", "--key-file", "key")
	refuse("needs --key-file", "--old-key-file", "key")
	refuse("none, s2 and zstd", "--compression", "gzip")
}

func TestCommandsOnAnEncryptedLogOrSet(t *testing.T) {
	for name, stream := range map[string]string{"log": "", "set": " --stream a"} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			old, next := bytes.Repeat([]byte{1}, wal.KeySize), bytes.Repeat([]byte{2}, wal.KeySize)
			require.NoError(t, os.WriteFile("old", old, 0o600))
			require.NoError(t, os.WriteFile("new", []byte(hex.EncodeToString(next)+"\n"), 0o600))
			do := func(line string) string { return succeed(t, "secret\n", strings.Fields(line)...) }
			refuse := func(line string) {
				got := pmemwal("plain\n", strings.Fields(line)...)
				assert.Equal(t, exitFailed, got.status, line)
				assert.Contains(t, got.stderr, wal.ErrKey.Error(), line)
				assert.Contains(t, got.stderr, "--key-file", line)
				assert.Empty(t, got.stdout, line)
			}
			do("append data --compression ZSTD --key-file old" + stream)
			do("meta data vote --set secret --key-file old" + stream)
			for _, line := range []string{"dump data", "meta data", "meta data vote", "meta data a --set b", "append data"} {
				refuse(line + stream)
				refuse(line + stream + " --key-file new")
			}
			refuse("purge data")
			do("backup data copy")
			do("salvage copy --apply")
			do("accept-rollback copy")
			assert.Equal(t, "secret", do("meta copy vote --key-file old"+stream))
			for _, line := range []string{"info data", "verify data"} {
				assert.Contains(t, do(line), "compression: zstd\nkey:     "+wal.KeyID(old))
			}
			assert.Contains(t, do("info data"), "locked:")
			assert.Contains(t, do("info data --key-file old"), "vote")
			assert.Equal(t, name == "set", strings.Contains(do("verify data"), "only checksums"))
			assert.NotContains(t, do("verify data --key-file old"), "only checksums")

			const both = " --key-file new --old-key-file old"
			do("append data" + both + stream)
			assert.Contains(t, do("info data --json"), `"keys":["`+wal.KeyID(next)+`","`+wal.KeyID(old)+`"]`)
			assert.Equal(t, "secret\nsecret\n", do("dump data"+both+stream))
			refuse("dump data --key-file new" + stream)
			assert.NotContains(t, do("verify data"+both), "not given")
			if stream == "" {
				assert.Contains(t, do("verify data --key-file new"), "key "+wal.KeyID(old)+" was not given")
			}
			do("truncate data --front 2 --apply" + both + stream)
			do("purge data" + both)
			assert.NotContains(t, do("info data"), "old key")
			assert.Equal(t, "secret\n", do("dump data --key-file new"+stream))
		})
	}
}
