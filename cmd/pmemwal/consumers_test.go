package main

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal"
)

const oddName = "m\xff\x1b[2J\n"

// consumedLog holds four records, of which oddName has acknowledged the first and third.
func consumedLog(t *testing.T, owner string) string {
	dir := t.TempDir()
	require.NoError(t, withLog(dir, &wal.Options{Owner: owner}, func(log *wal.Log) error {
		_, err := log.Append([]byte("a"), []byte("b"), []byte("c"), []byte("d"))
		require.NoError(t, err)
		consumer, err := log.Consumer(oddName)
		require.NoError(t, err)
		return consumer.Ack(1, 3)
	}))
	return dir
}

func TestConsumersAreListed(t *testing.T) {
	dir := consumedLog(t, "billing")
	for _, command := range []string{"consumers", "info"} {
		assert.Contains(t, succeed(t, "", command, dir), `"m\xff\x1b[2J\n" is at 2, with 2 pending since 2`)
		var got consumerList
		require.NoError(t, json.Unmarshal([]byte(succeed(t, "", command, dir, "--json")), &got))
		require.Len(t, got.Consumers, 1)
		oldest := got.Consumers[0].Oldest
		assert.NotZero(t, oldest)
		assert.Equal(t, consumerInfo{[]byte(oddName), 2, 2, oldest, 0}, got.Consumers[0])
	}
}

func TestConsumersAreChangedOnlyAsAsked(t *testing.T) {
	dir := consumedLog(t, "billing")
	before := succeed(t, "", "consumers", dir)
	assert.Contains(t, succeed(t, "", "consumers", dir, oddName, "--seek=5"), "would move")
	assert.Contains(t, succeed(t, "", "consumers", dir, oddName, "--remove"), "would remove")
	failWith(t, "outside the log", "", "consumers", dir, oddName, "--seek=6")
	failWith(t, "--owner", "", "consumers", dir, oddName, "--seek=5", "--apply")
	failWith(t, `no consumer "typo"`, "", "consumers", dir, "typo", "--seek=1", "--apply", "--owner=billing")
	assert.Equal(t, before, succeed(t, "", "consumers", dir))

	succeed(t, "", "consumers", dir, oddName, "--seek=1", "--apply", "--owner=billing")
	assert.Contains(t, succeed(t, "", "consumers", dir, oddName), "is at 1, with 4 pending")
	succeed(t, "", "consumers", dir, oddName, "--remove", "--apply", "--owner=billing")
	assert.JSONEq(t, `{"consumers":[]}`, succeed(t, "", "consumers", dir, "--json"))
}

func TestConsumersRefusesAPackagesLog(t *testing.T) {
	set := t.TempDir()
	succeed(t, "a", "append", set, "--stream=a")
	failWith(t, "a set of streams", "", "consumers", set)
	store := consumedLog(t, "pmemkit/raftstore")
	failWith(t, "pmemkit/raftstore", "", "consumers", store, oddName, "--remove", "--apply")
}

func TestTruncateDoesNotPassAConsumer(t *testing.T) {
	dir := consumedLog(t, "")
	for _, apply := range []string{"--apply=false", "--apply"} {
		failWith(t, `consumer "m\xff\x1b[2J\n" is at 2`, "", "truncate", dir, "--front=3", "--back=4", apply)
	}
	succeed(t, "", "truncate", dir, "--front=2", "--apply")
	assert.Equal(t, "b\nc\nd\n", succeed(t, "", "dump", dir))
}
