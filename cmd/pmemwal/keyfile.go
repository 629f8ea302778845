package main

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/pmemkit/pmem/wal"
)

// maxKeyFile leaves room for any form of a key, and for white space around it.
const maxKeyFile = 1024

var (
	textOnly = regexp.MustCompile(`^[[:print:][:space:]]*$`)
	hexOnly  = regexp.MustCompile(`^[[:xdigit:]]+$`)
)

// readKey returns errors that show no part of a key, even of one that was given in place of the path.
func readKey(path string) ([]byte, error) {
	if path == "" {
		return nil, errors.New("the path is empty")
	}
	file, err := os.Open(path)
	if err != nil {
		if _, notKey := decodeKey(path); notKey == nil {
			return nil, fmt.Errorf("%w; give the path of a file, and not the key itself", errors.Unwrap(err))
		}
		return nil, err
	}
	defer func() { _ = file.Close() }() // only read
	content, err := io.ReadAll(io.LimitReader(file, maxKeyFile+1))
	if err != nil {
		return nil, err
	}
	key, err := parseKey(content)
	if err != nil {
		return nil, fmt.Errorf("%s %w; a key is %d bytes, raw or in hex or base64", path, err, wal.KeySize)
	}
	return key, nil
}

func parseKey(content []byte) ([]byte, error) {
	if len(content) > maxKeyFile {
		return nil, fmt.Errorf("has more than %d bytes", maxKeyFile)
	}
	// A raw key may itself begin like a byte order mark, or end like a line.
	if len(content) == wal.KeySize && !textOnly.Match(content) {
		return content, nil
	}
	for _, raw := range [][]byte{content, bytes.TrimPrefix(content, []byte("\ufeff"))} {
		if isRawKey(raw) {
			return raw[:wal.KeySize], nil
		}
	}
	text := bytes.TrimPrefix(content, []byte("\ufeff"))
	if bytes.HasPrefix(text, []byte("\xff\xfe")) || bytes.HasPrefix(text, []byte("\xfe\xff")) { // UTF-16
		text = bytes.ReplaceAll(text[2:], []byte{0}, nil)
	}
	if !textOnly.Match(text) {
		return nil, fmt.Errorf("has %d raw bytes", len(content))
	}
	return decodeKey(string(text))
}

// isRawKey is false for text that is more likely a short key: in hex, or made up to length by its line's end.
func isRawKey(content []byte) bool {
	if len(content) < wal.KeySize {
		return false
	}
	key, rest := content[:wal.KeySize], string(content[wal.KeySize:])
	if rest != "" && rest != "\n" && rest != "\r\n" {
		return false
	}
	trimmed := bytes.TrimRight(key, "\r\n")
	return !textOnly.Match(key) || len(trimmed) == wal.KeySize && !hexOnly.Match(key)
}

// decodeKey ignores white space, as tools wrap and group what they print.
func decodeKey(text string) ([]byte, error) {
	text = strings.Join(strings.Fields(text), "")
	if text == "" {
		return nil, errors.New("is empty")
	}
	standard := strings.NewReplacer("-", "+", "_", "/").Replace(strings.TrimRight(text, "="))
	key, err := base64.RawStdEncoding.DecodeString(standard)
	digits := strings.TrimPrefix(text, "0x")
	switch {
	case err == nil && len(key) == wal.KeySize:
		return key, nil
	case hexOnly.MatchString(digits) && len(digits) == 2*wal.KeySize:
		return hex.DecodeString(digits)
	case hexOnly.MatchString(digits):
		return nil, fmt.Errorf("has %d hex digits, and not %d", len(digits), 2*wal.KeySize)
	case err == nil:
		return nil, fmt.Errorf("has %d bytes in base64", len(key))
	}
	return nil, errors.New("has text that is neither hex nor base64")
}
