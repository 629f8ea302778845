//go:build linux

// Package history measures the update of a backup, and DropOldest.
package history

import "github.com/pmemkit/pmem/bench/internal/harness"

// Suite is the history suite.
var Suite = harness.Suite{
	Name: "history",
	Doc:  "The update of a backup beside a whole copy, and DropOldest beside a log that is trimmed by hand.",
	Run: func(r *harness.Run) error {
		if err := compareUpdates(r); err != nil {
			return err
		}
		return compareTrimming(r)
	},
}
