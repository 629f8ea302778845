//go:build guest && linux

package guest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/docker/guest/powercut"
)

func TestLedgerCatchesEachKindOfLoss(t *testing.T) {
	history := []powercut.Event{
		{Op: powercut.Appended, Index: 1, IDs: []uint64{11, 12, 13}},
		{Op: powercut.Front, Index: 2},
		{Op: powercut.Back, Index: 4, IDs: []uint64{14}},
		{Op: powercut.Doomed, Index: 4, IDs: []uint64{15, 16}},
	}
	for name, c := range map[string]struct {
		first uint64
		ids   []uint64
		want  error
	}{
		"truncation done":      {2, []uint64{12, 13}, nil},
		"truncation not done":  {2, []uint64{12, 13, 15, 16}, nil},
		"unreported append":    {2, []uint64{12, 13, 17}, nil},
		"truncation half done": {2, []uint64{12, 13, 15}, powercut.ErrLost},
		"end lost":             {2, []uint64{12}, powercut.ErrLost},
		"start lost":           {3, []uint64{13}, powercut.ErrLost},
		"record replaced":      {2, []uint64{12, 17}, powercut.ErrLost},
		"record repeated":      {2, []uint64{12, 13, 13}, powercut.ErrLost},
		"front came back":      {1, []uint64{11, 12, 13}, powercut.ErrLost},
		"back came back":       {2, []uint64{12, 13, 14}, powercut.ErrLost},
	} {
		ledger := powercut.NewLedger()
		for _, e := range history {
			require.NoError(t, ledger.Enter(e))
		}
		require.ErrorIs(t, ledger.Enter(powercut.Event{Op: powercut.Found, Index: c.first, IDs: c.ids}), c.want, name)
	}
}
