package pebblefs_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/enginetest"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

func newRig(dir, walDir string) *enginetest.Rig {
	return &enginetest.Rig{Config: enginetest.Config{Dir: dir, WALDir: walDir}, Ledger: enginetest.Ledger{Name: "pebble"}}
}

func TestKills(t *testing.T) {
	t.Parallel()
	newRig(newDirs(t)).Kills(t, true)
}

// An unused WAL is all zeros, which Pebble allows only of the last that it replays.
func TestCrashesBeforeAnyWrite(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	dir, walDir := newDirs(t)
	for range 4 {
		s := open(t, dir, options(walDir))
		data, wal := enginetest.ReadFiles(t, dir), enginetest.ReadFiles(t, walDir)
		require.Zero(t, countAndClose(t, s))
		data.Write(t, dir)
		wal.Write(t, walDir)
	}
}

func TestTornTail(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	random := rand.New(rand.NewPCG(1, 2))
	for _, version := range []pebble.FormatMajorVersion{pebble.FormatMinSupported, pebble.FormatNewest} {
		for _, recycled := range []bool{false, true} {
			t.Run(fmt.Sprint("format ", version, " recycled ", recycled), func(t *testing.T) {
				dir, walDir := newDirs(t)
				o := options(walDir)
				o.FormatMajorVersion, o.DisableAutomaticCompactions = version, true
				s, acked := open(t, dir, o), 0
				for recycled && acked < 150 {
					write(t, s, acked+1, acked+50)
					require.NoError(t, s.Flush())
					acked += 50
				}
				write(t, s, acked+1, acked+6)
				acked += 6
				before := enginetest.ReadFiles(t, walDir)
				write(t, s, acked+1, acked+1)
				data, after := enginetest.ReadFiles(t, dir), enginetest.ReadFiles(t, walDir)
				live := slices.Max(logs(t, walDir))
				require.NoError(t, s.Close())

				for i := range 24 {
					torn := maps.Clone(after)
					torn[live] = enginetest.Tear(random, before[live], after[live])
					data.Write(t, dir)
					torn.Write(t, walDir)
					reopened, err := openStore(enginetest.Config{Dir: dir, WALDir: walDir, Plain: i%2 == 0})
					require.NoError(t, err)
					require.Equal(t, acked, countAndClose(t, reopened.(store)))
				}
			})
		}
	}
}
