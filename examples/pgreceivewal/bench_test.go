//go:build linux

package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	benchDisk    = flag.String("disk", "/var/tmp", "`directory` on the disk to measure")
	benchTmpfs   = flag.String("tmpfs", "/dev/shm", "`directory` on tmpfs, which holds the primary and stands in for pmem")
	benchSeconds = flag.Int("seconds", 0, "length of each pgbench run; 0 is a moment, only to check that it runs")
)

// standby is a receiver and where it writes.
type standby struct {
	name, parent string
	start        func(dir string) *process
}

// BenchmarkPgbench gives pgbench's rate under each synchronous standby. An iteration is a round in
// which they take turns, and the figures are medians.
func BenchmarkPgbench(b *testing.B) {
	pg := startPostgres(b, postgresOptions{segmentMB: 16, parent: *benchTmpfs, settings: []string{
		"fsync=on", "shared_buffers=256MB", "synchronous_standby_names=*", "max_wal_size=2GB", "checkpoint_timeout=1h",
	}})
	theirs := func(dir string) *process { return pg.background("pg_receivewal", "-D", dir, "--synchronous") }
	ours := func(dir string) *process { return pg.receiver(nil, "-D", dir) }
	forced := func(dir string) *process {
		return pg.receiver([]string{"PMEM_IS_PMEM_FORCE=1"}, "-D", dir, "--method", "pmem_drain")
	}
	standbys := []standby{
		{"pg_receivewal-disk", *benchDisk, theirs}, {"disk", *benchDisk, ours},
		{"pg_receivewal-tmpfs", *benchTmpfs, theirs}, {"tmpfs", *benchTmpfs, ours}, {"forced-pmem", *benchTmpfs, forced},
	}
	standbys[1].serve(b, pg, func() { pg.run("pgbench", "--initialize", "--quiet") })

	for _, clients := range []int{1, 8} {
		b.Run(fmt.Sprint("clients=", clients), func(b *testing.B) {
			rates := map[string][]float64{}
			for round := 0; b.Loop(); round++ {
				for i := range standbys {
					s := standbys[(i+round)%len(standbys)] // so that nobody is always first
					s.serve(b, pg, func() { rates[s.name] = append(rates[s.name], pgbenchRate(b, pg, clients)) })
				}
			}
			b.ReportMetric(0, "ns/op")
			for name, samples := range rates {
				b.ReportMetric(median(samples), name+"-tps")
			}
			b.ReportMetric(median(rates["disk"])/median(rates["pg_receivewal-disk"]), "disk-ratio")
			b.ReportMetric(median(rates["tmpfs"])/median(rates["pg_receivewal-tmpfs"]), "tmpfs-ratio")
			b.ReportMetric(median(rates["forced-pmem"])/median(rates["pg_receivewal-disk"]), "forced-pmem-to-disk-ratio")
		})
	}
}

// serve runs work with s as the synchronous standby, on a new directory.
func (s standby) serve(b *testing.B, pg *postgres, work func()) {
	dir, err := os.MkdirTemp(s.parent, "pgreceivewal-")
	require.NoError(b, err)
	defer func() { require.NoError(b, os.RemoveAll(dir)) }()
	receiver := s.start(dir)
	pg.awaitSync(receiver)
	work()
	require.Zero(b, receiver.stop(syscall.SIGINT))
	pg.awaitNoStandby()
}

var rateLine = regexp.MustCompile(`tps = ([\d.]+)`)

// pgbenchRate uses the simple-update script, whose clients do not queue for one row.
func pgbenchRate(b *testing.B, pg *postgres, clients int) float64 {
	length := "--transactions=5"
	if *benchSeconds > 0 {
		length = fmt.Sprint("--time=", *benchSeconds)
		// The receiver's start, and the last round's deletions, are not part of this one.
		time.Sleep(200 * time.Millisecond)
		syscall.Sync()
	}
	output := pg.run("pgbench", "--no-vacuum", "--builtin=simple-update", "--protocol=prepared", fmt.Sprint("--client=", clients), length)
	match := rateLine.FindStringSubmatch(output)
	require.NotNil(b, match, output)
	rate, err := strconv.ParseFloat(match[1], 64)
	require.NoError(b, err)
	return rate
}

func median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
