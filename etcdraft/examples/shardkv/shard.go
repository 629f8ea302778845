package main

import (
	"bytes"
	"encoding/gob"
	"encoding/json"
	"hash/crc32"
	"net/http"
)

// These limits keep a snapshot within a record, and all the groups' snapshots within a batch.
const (
	maxKeySize      = 256
	maxValueSize    = 4 << 10
	maxKeysPerShard = 1000
)

func groupOf(key []byte) int { return int(crc32.ChecksumIEEE(key) % groupCount) }

// command is an entry of a group's log. Reads are commands too, which makes them linearizable.
type command struct {
	ID         uint64 // random; it leads back to the request
	Method     string // GET, PUT or DELETE
	Key, Value []byte
}

func (c command) encode() ([]byte, error) { return json.Marshal(c) }

func decodeCommand(data []byte) (c command, err error) {
	err = json.Unmarshal(data, &c)
	return c, err
}

// result is what a key held before a command.
type result struct {
	value []byte
	found bool
	full  bool // the shard had no room for the key
}

// shard is the state that a group replicates.
type shard map[string][]byte

func (s shard) apply(c command) (r result) {
	key := string(c.Key)
	r.value, r.found = s[key]
	switch c.Method {
	case http.MethodPut:
		if r.full = !r.found && len(s) >= maxKeysPerShard; !r.full {
			s[key] = c.Value
		}
	case http.MethodDelete:
		delete(s, key)
	}
	return r
}

func (s shard) encode() ([]byte, error) {
	var data bytes.Buffer
	err := gob.NewEncoder(&data).Encode(s)
	return data.Bytes(), err
}

func decodeShard(data []byte) (shard, error) {
	s := shard{}
	err := gob.NewDecoder(bytes.NewReader(data)).Decode(&s)
	return s, err
}
