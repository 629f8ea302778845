package enginetest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type mapStore map[int][]byte

func (s mapStore) Put(key int, value []byte) error { s[key] = value; return nil }
func (mapStore) Close() error                      { return nil }

func (s mapStore) Scan(each func(int, []byte)) error {
	for key, value := range s {
		each(key, value)
	}
	return nil
}

func TestCheckNoticesALostWrite(t *testing.T) {
	s := mapStore{}
	for n := 1; n <= window+10; n++ {
		require.NoError(t, Write(s, 2, n))
	}
	counts, err := Check(s)
	require.NoError(t, err)
	assert.Equal(t, [Writers]int{2: window + 10}, counts)

	require.NoError(t, Write(s, 2, 5))
	_, err = Check(s)
	assert.ErrorContains(t, err, "lost or wrong")
}

func TestLedgerNoticesALostEnd(t *testing.T) {
	l := Ledger{Name: "db"}
	for _, line := range []string{"db acked 1 12", "db acked 1 1", "other acked 1 99", "db ack", "db found 1 12"} {
		_, err := l.Enter(line)
		require.NoError(t, err, line)
	}
	_, err := l.Enter("db found 1 11")
	assert.ErrorIs(t, err, ErrLost)
}
