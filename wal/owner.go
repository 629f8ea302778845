package wal

import (
	"fmt"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// AcceptRollback clears Recovery's RolledBack for the log in dir, whoever its owner is. It needs the writer's lock,
// and changes nothing else.
func AcceptRollback(dir string, opts *Options) (err error) {
	l, err := locate(dir, existing(opts))
	defer l.finish("accept the rollback of", &err)
	if err != nil {
		return err
	}
	if l.options.ReadOnly {
		return ErrReadOnly
	}
	if l.lock, err = store.Acquire(l.dir, l.options.Mode); err != nil {
		return err
	}
	if err := l.takeControl(); err != nil {
		return err
	}
	if err := l.control.Sync(); err != nil || !l.control.State().RolledBack {
		return err
	}
	return l.control.Update(func(state *format.Control) { state.RolledBack = false })
}

// ReportLoss is for an owner that finds records missing which the log knows nothing of, as it does not if they were
// lost under an older format. It makes the log rolled back, unless it has been so before, and reports whether it now is.
// A read-only Log only reports that.
func (l *Log) ReportLoss() (rolledBack bool, err error) {
	state := l.state()
	if state.Lineage.Since != 0 {
		return state.RolledBack, nil
	}
	if l.options.ReadOnly {
		return true, nil
	}
	return true, l.change("report a loss in", func() error {
		durable, err := l.queue.Flush()
		if err != nil {
			return err
		}
		return l.final(l.manager.Update(durable, (*format.Control).RollBack))
	})
}

// admitWriter fails if the options do not let a writer have the log.
func (l *Log) admitWriter(state *format.Control) error {
	if err := l.checkOwner(state); err != nil {
		return err
	}
	if state.RolledBack && l.options.RefuseRollback {
		return fmt.Errorf("%w: it is a backup, or a repair or a salvage has given up some of it", ErrRolledBack)
	}
	return nil
}

func (l *Log) checkOwner(state *format.Control) error {
	switch owner, asked := state.Owner, l.options.Owner; {
	case !owner.Known || owner.Name == asked:
		return nil
	case owner.Name == "":
		return fmt.Errorf("%w: it was made with no owner, and not by %q", ErrOwner, asked)
	default:
		return fmt.Errorf("%w: it belongs to %q", ErrOwner, owner.Name)
	}
}
