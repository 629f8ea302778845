package sqlitevfs_test

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/enginetest"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

func TestKillsWithTheWALBeside(t *testing.T) {
	t.Parallel()
	newRig(beside(t)).Kills(t, true)
}

func TestKillsWithTheWALApart(t *testing.T) {
	t.Parallel()
	newRig(apart(t)).Kills(t, false)
}

func TestTheShellRecoversAllOrRefuses(t *testing.T) {
	const query = "PRAGMA integrity_check; SELECT count(*) FROM t"
	rig := newRig(beside(t))
	require.Empty(t, rig.Run(t, 10))
	assert.Contains(t, mustShell(t, rig.Config, query), "ok\n")
	require.Empty(t, rig.Run(t, 0), "the shell has checkpointed all of it")

	rig = newRig(apart(t))
	require.Empty(t, rig.Run(t, 10))
	output, err := shell(t, rig.Config, query)
	require.Error(t, err)
	assert.Contains(t, output, "unable to open")
	rig.Plain = true
	assert.Contains(t, rig.Run(t, 0), "unable to open")

	rig.Plain = false
	require.Empty(t, rig.Run(t, 0))
	rows, err := strconv.Atoi(mustShell(t, rig.Config, "SELECT count(*) FROM t"))
	require.NoError(t, err)
	assert.GreaterOrEqual(t, rows, 10, "after a clean close")
	assert.Empty(t, enginetest.ReadFiles(t, rig.WALDir))
}

// tear knows that a WAL's new header is durable before any frame is written.
func tear(random *rand.Rand, before, after []byte) []byte {
	const headerSize = 32
	withHeader := slices.Concat(after[:headerSize], before[headerSize:])
	if !bytes.Equal(before, withHeader) && random.IntN(2) == 0 {
		return enginetest.Tear(random, before, withHeader)
	}
	return enginetest.Tear(random, withHeader, after)
}

func TestTornTail(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	random := rand.New(rand.NewPCG(1, 2))
	for name, prepare := range map[string]string{
		"over zeros":        "",
		"over old frames":   "PRAGMA wal_checkpoint(RESTART); UPDATE t SET v = v || '' WHERE k = 1; UPDATE t SET v = CAST(v AS BLOB)",
		"with a new header": "PRAGMA wal_checkpoint(RESTART)",
	} {
		t.Run(name, func(t *testing.T) {
			c := beside(t)
			s := open(t, c)
			s.SetMaxOpenConns(1)
			write(t, s, 1, 6)
			_, err := s.Exec(prepare)
			require.NoError(t, err)
			before := enginetest.ReadFiles(t, c.Dir)
			write(t, s, 7, 7)
			after := enginetest.ReadFiles(t, c.Dir)
			require.NoError(t, s.Close())

			for i := range 40 {
				torn := maps.Clone(after)
				torn[dbName+"-wal"] = tear(random, before[dbName+"-wal"], after[dbName+"-wal"])
				torn.Write(t, c.Dir)
				c.Plain = i%2 == 0
				require.Equal(t, 6, countAndClose(t, open(t, c)))
			}
		})
	}
}
