package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

const (
	dirEnv      = "KVSTORE_TEST_DIR"
	roundEnv    = "KVSTORE_TEST_ROUND"
	killWriters = 8
)

// nthChange is a writer's script. Each writer has a few keys of its own, so that
// the data stays small and snapshots come often.
func nthChange(round string, writer, n int) change {
	key := fmt.Sprint(writer, "/", n%7)
	if n%5 == 4 {
		return change{op: opDelete, key: key}
	}
	return change{op: opSet, key: key, value: fmt.Sprintf("%s/%0200d", round, n)}
}

// writeUntilKilled prints a writer's number for each of its acknowledged changes.
func writeUntilKilled(t *testing.T, dir, round string) {
	s := open(t, dir, 0)
	var group sync.WaitGroup
	for writer := range killWriters {
		group.Go(func() {
			for n := 0; ; n++ {
				if err := s.write(nthChange(round, writer, n)); err != nil {
					panic(err)
				}
				fmt.Println(writer)
			}
		})
	}
	group.Wait()
}

// runAndKill returns how many changes each writer had acknowledged.
func runAndKill(t *testing.T, dir, round string, random *rand.Rand) (acknowledged [killWriters]int) {
	child := testenv.Start(t, testenv.Command(t, t.Name(), dirEnv+"="+dir, roundEnv+"="+round))
	// Counting writes, not time, gets as far on a slow machine.
	lasted := child.Await(1 + random.IntN(400))
	time.Sleep(time.Duration(random.IntN(3000)) * time.Microsecond)
	for _, line := range child.Kill(t) {
		var writer int
		_, err := fmt.Sscan(line, &writer)
		require.NoError(t, err, "the child printed %q", line)
		acknowledged[writer]++
	}
	require.True(t, lasted, "the child ended by itself: %s", &child.Complaints)
	require.NotRegexp(t, "panic|DATA RACE|snapshot failed", child.Complaints.String())
	return acknowledged
}

func TestKillKeepsAcknowledgedWrites(t *testing.T) {
	if dir := os.Getenv(dirEnv); dir != "" {
		writeUntilKilled(t, dir, os.Getenv(roundEnv))
		return
	}
	dir := t.TempDir()
	random := rand.New(rand.NewPCG(1, 2))
	want := make(map[string]string)
	expect := func(c change) {
		if c.op == opDelete {
			delete(want, c.key)
		} else {
			want[c.key] = c.value
		}
	}
	firsts := map[uint64]bool{1: true}
	for i := range 25 {
		round := fmt.Sprint(i)
		acknowledged := runAndKill(t, dir, round, random)

		s := open(t, dir, never)
		got := s.All()
		first, _ := s.log.Bounds()
		firsts[first] = true
		require.NoError(t, s.Close())

		for writer, count := range acknowledged {
			for n := range count {
				expect(nthChange(round, writer, n))
			}
			// The one change in flight may have been committed.
			if c := nthChange(round, writer, count); got[c.key] == c.value {
				expect(c)
			}
		}
		require.Equal(t, want, got, "after kill %d", i)
	}
	require.Greater(t, len(firsts), 3, "too few rounds truncated the log")
}
