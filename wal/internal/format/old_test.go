package format

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// oldSlot returns a closed log's slot of version 1 or 2, with the meta's keys and values in turn.
func oldSlot(version uint32, meta ...string) []byte {
	b := NewControl(LogID{1}, Owner{}).Encode()[:slotShared]
	le.PutUint32(b[16:], version)
	if version == 2 {
		b = le.AppendUint64(b, 0)
	}
	for _, s := range append([]string{"", ""}, meta...) {
		b = appendString(b, s)
	}
	le.PutUint32(b[12:], uint32(len(b)))
	signSlot(b)
	return b
}

func TestOwnerOfAnOlderLogIsInferredFromExactKeys(t *testing.T) {
	for key, test := range map[string]struct {
		size int
		want Owner
	}{
		"pmemkit/streams":         {24, OwnedBy("pmemkit/streams")},
		"raft/uint64/CurrentTerm": {8, OwnedBy("pmemkit/raftstore")},
		"raft/bytes/LastVoteCand": {3, OwnedBy("pmemkit/raftstore")},
		"raft/migration":          {0, OwnedBy("pmemkit/raftstore")},
		"raft/uint64/mine":        {3, Owner{}},
		"raft/term":               {8, Owner{}},
		"pmemkit/streams/mine":    {24, Owner{}},
	} {
		c, err := ParseControl(oldSlot(2, key, strings.Repeat("v", test.size)))
		require.NoError(t, err)
		assert.Equal(t, test.want, c.Owner, key)
		assert.False(t, c.RolledBack)
	}
}

func TestOlderBackupIsRolledBack(t *testing.T) {
	slot := oldSlot(1)
	copy(slot[144:], "backup\x00\x01\x07")
	signSlot(slot)
	c, err := ParseControl(slot)
	require.NoError(t, err)
	assert.True(t, c.RolledBack && c.Updating)
	assert.Equal(t, EitherBackup, c.Backup)
	assert.EqualValues(t, 7, c.SourceEpoch)
}
