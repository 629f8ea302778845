package streams

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"

	"github.com/pmemkit/pmem/internal/streams/format"
	"github.com/pmemkit/pmem/wal"
)

// adopt makes the loader's index the set's. A writer gets none that damage has cut short: healing that is still
// possible, and only Salvage may give it up.
func (s *Set) adopt(l *loader) error {
	s.recovery = s.log.Recovery()
	s.missedChanges = len(l.lost) > 0 || l.damage != nil || l.anchor.Latest >= l.index.next
	damage, lostValues := l.damage, l.index.unread()
	if damage != nil {
		damage = fmt.Errorf("it cannot be told which streams have changed: %w", damage)
	}
	for _, k := range lostValues {
		if _, err := s.log.Read(k.Index()); damage == nil && errors.Is(err, wal.ErrCorrupt) {
			damage = fmt.Errorf("stream %q has lost its value of %.255q: %w", k.stream.name, k.key, err)
		}
	}
	switch {
	case damage != nil && !s.options.ReadOnly:
		return fmt.Errorf("%w; `pmemwal salvage` makes the set open, and with --from may heal it from a backup", damage)
	case damage != nil:
		s.recovery.Damaged, s.recovery.RolledBack = true, true
	case s.missedChanges || len(lostValues) > 0:
		if err := s.reportLoss(len(lostValues)); err != nil {
			return err
		}
	}
	c := &s.cleaner
	s.index, s.next, c.first, c.anchor, c.checkpoint = l.index, l.index.next, l.first, l.anchor, l.checkpoint
	if !s.missedChanges {
		c.sinceCheckpoint = l.replayed - l.checkpoint.size
	}
	if !s.options.ReadOnly {
		if err := s.settleEnd(l.torn); err != nil {
			return err
		}
	}
	s.logBytes.Store(s.log.Stats().LiveBytes)
	return nil
}

func (s *Set) reportLoss(values int) (err error) {
	s.recovery.RolledBack, err = s.log.ReportLoss()
	if err != nil || s.options.ReadOnly || !s.recovery.RolledBack {
		return err
	}
	if s.options.RefuseRollback {
		return fmt.Errorf("%w: it has lost changes or values", wal.ErrRolledBack)
	}
	logger := cmp.Or(s.options.Logger, slog.Default())
	logger.Warn("streams: the set has lost some of its contents, which `pmemwal verify` names",
		"dir", s.dir, "lost_changes", s.missedChanges, "lost_values", values)
	return nil
}

// settleEnd leaves nothing that would take the next batches for those that a repair has cut from the log.
func (s *Set) settleEnd(torn uint64) error {
	c := &s.cleaner
	if c.anchor.Version == 0 || c.anchor.Latest >= s.next {
		c.anchor = format.Anchor{Version: format.Version}
		if err := s.log.SetMeta(format.AnchorKey, c.anchor.Encode()); err != nil {
			return err
		}
	}
	if torn != 0 {
		return s.log.TruncateBack(torn)
	}
	return nil
}

// awaitsHealing reports whether the set is as a salvage left it. A checkpoint would then hide what a backup may heal.
func (s *Set) awaitsHealing() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.recovery.RolledBack && s.cleaner.changedBytes == 0
}
