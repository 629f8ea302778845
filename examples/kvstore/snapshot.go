package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"runtime"
)

const snapshotMagic = "kvstore1"

// snapshot is the data as it was after the record at index. In its file, numbers
// are little-endian and strings are as appendString writes them:
//
//	| magic (8) | index (8) | log ID | key | value | key | value | ... | CRC-32 (4) |
type snapshot struct {
	logID string
	index uint64
	data  map[string]string
}

// writeSnapshot replaces the file at path. A crash leaves the old one or the new.
func writeSnapshot(path string, snap snapshot) error {
	// The name is fixed, so what a crash leaves is overwritten and never piles up.
	temp := path + ".tmp"
	file, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	// The bytes are durable before the rename, or power loss could leave the name on half a file.
	if err := errors.Join(snap.encode(file), file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(temp))
	}
	if err := os.Rename(temp, path); err != nil {
		return errors.Join(err, os.Remove(temp))
	}
	// The rename is durable before the caller truncates, or power loss could bring back
	// the old snapshot without the records that follow it.
	return syncRename(path)
}

// syncRename makes the name path durable, by syncing its directory.
func syncRename(path string) error {
	target, access := filepath.Dir(path), os.O_RDONLY
	if runtime.GOOS == "windows" {
		// A directory opened by os cannot be synced there; the file is the nearest thing.
		target, access = path, os.O_RDWR
	}
	file, err := os.OpenFile(target, access, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func (snap snapshot) encode(w io.Writer) error {
	checksum := crc32.NewIEEE()
	out := bufio.NewWriter(io.MultiWriter(w, checksum))
	buf := binary.LittleEndian.AppendUint64([]byte(snapshotMagic), snap.index)
	buf = appendString(buf, snap.logID)
	_, _ = out.Write(buf) // Flush returns the first error
	for key, value := range snap.data {
		buf = appendString(appendString(buf[:0], key), value)
		_, _ = out.Write(buf)
	}
	if err := out.Flush(); err != nil {
		return err
	}
	return binary.Write(w, binary.LittleEndian, checksum.Sum32())
}

func readSnapshot(path string) (snapshot, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return snapshot{}, err
	}
	snap, err := decodeSnapshot(content)
	if err != nil {
		return snapshot{}, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return snap, nil
}

func decodeSnapshot(content []byte) (snapshot, error) {
	const indexEnd = len(snapshotMagic) + 8
	end := len(content) - crc32.Size
	if end < indexEnd || !bytes.HasPrefix(content, []byte(snapshotMagic)) {
		return snapshot{}, errMalformed
	}
	if crc32.ChecksumIEEE(content[:end]) != binary.LittleEndian.Uint32(content[end:]) {
		return snapshot{}, errors.New("checksum mismatch")
	}
	logID, rest, ok := cutString(content[indexEnd:end])
	data := make(map[string]string)
	for ok && len(rest) > 0 {
		var key string
		if key, rest, ok = cutString(rest); ok {
			data[key], rest, ok = cutString(rest)
		}
	}
	if !ok {
		return snapshot{}, errMalformed
	}
	return snapshot{logID: logID, index: binary.LittleEndian.Uint64(content[len(snapshotMagic):]), data: data}, nil
}
