package main

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestKillKeepsAcknowledgedWrites(t *testing.T) {
	c := startCluster(t, 3)
	l := startLoad(t, c)
	l.advance()
	rounds := 2
	if testing.Short() {
		rounds = 1
	}
	for range rounds {
		leader, _ := c.roles()
		leader.kill()
		l.advance()
		leader.start()
		l.advance()

		_, followers := c.roles()
		followers[0].kill()
		l.advance()
		followers[0].start()
		l.advance()

		c.kill()
		for _, p := range c {
			p.start()
		}
		l.advance()
	}
	l.verify()
}

func TestFollowerCatchesUpBySnapshot(t *testing.T) {
	c := startCluster(t, 3)
	l := startLoad(t, c)
	l.advance()
	leader, followers := c.roles()
	late, others := followers[0], cluster{leader, followers[1]}
	installs := func() int { return strings.Count(late.output(), "Installed remote snapshot") }

	late.kill()
	installsBefore := installs()
	code, answer := leader.ask(http.MethodPut, "missed", "while down")
	require.Equal(t, http.StatusNoContent, code, answer)
	// The load moves the log on, so this is beyond that write and all that the late node has.
	l.advance()
	missed := max(others[0].status().LastIndex, others[1].status().LastIndex)
	waitFor(t, "the others to compact", func() bool {
		return min(others[0].status().FirstIndex, others[1].status().FirstIndex) > missed
	})

	late.start()
	waitFor(t, "a snapshot to be installed", func() bool { return installs() > installsBefore })
	// The first entry after the snapshot displaces the old ones.
	waitFor(t, "entries after the snapshot", func() bool { return late.status().FirstIndex > missed })
	l.advance()

	// Without load no further snapshot comes to empty the log, and with the others gone, all that
	// it has after a restart comes from its own directory.
	l.stop()
	waitFor(t, "the late node to keep up", func() bool {
		late.ask(http.MethodGet, "missed", "") // adds an entry
		return late.status().LastIndex >= max(others[0].status().LastIndex, others[1].status().LastIndex)
	})
	held := late.status().LastIndex
	require.Greater(t, held, missed)
	c.kill()
	late.start()
	require.GreaterOrEqual(t, late.status().LastIndex, held)
	code, answer = late.getLocal("missed")
	require.Equal(t, http.StatusOK, code)
	require.Equal(t, "while down", answer)

	for _, p := range others {
		p.start()
	}
	l.verify()
}

func TestLeaderWithoutMajorityAnswersNothing(t *testing.T) {
	c := startCluster(t, 3)
	code, answer := c[0].ask(http.MethodPut, "key", "old")
	require.Equal(t, http.StatusNoContent, code, answer)
	leader, followers := c.roles()
	followers.kill()

	// Both arrive while it still takes itself for the leader.
	written := make(chan int)
	go func() {
		code, _ := leader.try(http.MethodPut, "key", "new")
		written <- code
	}()
	code, answer = leader.try(http.MethodGet, "key", "")
	require.Equal(t, http.StatusServiceUnavailable, <-written)
	require.Equal(t, http.StatusServiceUnavailable, code, answer)
}
