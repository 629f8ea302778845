package main

import (
	"context"
	"errors"
	"flag"
	"fmt"

	"github.com/pmemkit/pmem/wal"
)

func init() {
	actionFlag("describe", "only verify the log, and print what it says of itself", describe)
	actionFlag("accept", "only accept the log's rollback", accept)
}

func accept(dir string) error { return wal.AcceptRollback(dir, nil) }

func actionFlag(name, usage string, do func(dir string) error) {
	flag.BoolFunc(name, usage, func(string) error {
		action = do
		return nil
	})
}

func describe(dir string) error {
	report, err := wal.Verify(context.Background(), dir, nil)
	if err != nil {
		return err
	}
	if len(report.Damage) > 0 {
		return report.Damage[0]
	}
	l, err := wal.Open(dir, &wal.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	stats, recovery := l.Stats(), l.Recovery()
	_, err = fmt.Printf("version=%d owner=%s backup=%s rolled-back=%t clean=%t\n",
		stats.Version, stats.Owner, stats.Backup, recovery.RolledBack, recovery.Clean)
	return errors.Join(err, l.Close())
}
