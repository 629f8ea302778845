package recovery

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pmemkit/pmem/wal/internal/format"
)

// byPrecedence is the table of docs/architecture.md, in which the first row that applies decides.
var byPrecedence = []struct {
	found   finding
	verdict verdict
	err     error
}{
	{unreadable, unknown, errors.New("a read failed")},
	{staleControl, damaged, errors.New("the control file is stale")},
	{badFile, damaged, errors.New("a segment is missing")},
	{staleBuffer, damaged, errors.New("the buffer is stale")},
	{unsafeShutdown, damaged, errors.New("the device failed to flush")},
	{vouched, damaged, errors.New("a durable record is invalid")},
	{closed, endsAtCheckpoint, nil},
}

func TestEverySetOfFindingsHasOneRowAndEveryRowIsReached(t *testing.T) {
	var listed finding
	for _, row := range byPrecedence {
		listed |= row.found
	}
	assert.Equal(t, allFindings, listed)

	reached := map[int]bool{}
	for set := range allFindings + 1 {
		var rows []int
		for i, d := range decisions {
			if d.applies(set) {
				rows, reached[i] = append(rows, i), true
			}
		}
		assert.Len(t, rows, 1, "findings %05b", set)
	}
	assert.Len(t, reached, len(decisions))
}

func TestGravestFindingGivesTheVerdictAndTheError(t *testing.T) {
	for set := range allFindings + 1 {
		found, want, wantErr := findings{}, tornTail, error(nil)
		for _, row := range byPrecedence {
			if set&row.found == 0 {
				continue
			}
			if len(found) == 0 {
				want, wantErr = row.verdict, row.err
			}
			found[row.found] = row.err
		}
		got, err := found.decide()
		assert.Equal(t, want, got, "findings %05b", set)
		assert.Equal(t, wantErr, err, "findings %05b", set)
	}
}

func TestFailedReadIsNeverNotedAsDamage(t *testing.T) {
	damage, found := fmt.Errorf("wrapped: %w", &format.Damage{}), findings{}
	assert.True(t, found.note(staleBuffer, nil))
	assert.False(t, found.note(badFile, damage))
	assert.False(t, found.note(vouched, io.ErrNoProgress))
	assert.Equal(t, findings{badFile: damage, unreadable: io.ErrNoProgress}, found)
}
