package recovery

import (
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pmemkit/pmem/wal/internal/format"
)

func TestGravestFindingGivesTheError(t *testing.T) {
	var found findings
	assert.NoError(t, found.gravest())
	// This is the table of docs/architecture.md, from its last row to its first.
	for _, kind := range []finding{vouched, unsafeShutdown, staleBuffer, badFile, staleControl, unreadable} {
		found[kind] = fmt.Errorf("finding %d", kind)
		assert.Equal(t, found[kind], found.gravest())
	}
}

func TestFailedReadIsNeverNotedAsDamage(t *testing.T) {
	damage, found := fmt.Errorf("wrapped: %w", &format.Damage{}), findings{}
	assert.True(t, found.note(staleBuffer, nil))
	assert.False(t, found.note(badFile, damage))
	assert.False(t, found.note(vouched, io.ErrNoProgress))
	assert.Equal(t, findings{badFile: damage, unreadable: io.ErrNoProgress}, found)
}
