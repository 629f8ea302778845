//go:build unix

package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	clientCount = 12
	hotKey      = "hot" // has a quarter of the calls
)

// trial is a cluster under load, whose nodes the test kills and starts.
type trial struct {
	*testing.T
	members   []*member
	hangingUp [nodeCount]io.Closer
	up        [nodeCount]atomic.Bool
	history   history
	keys      []string // one for each group
	values    atomic.Int64
}

func TestHistoryIsLinearizableAcrossKills(t *testing.T) {
	members, err := newCluster(config{dir: t.TempDir(), snapshotEvery: 20}, 0)
	require.NoError(t, err)
	tr := &trial{T: t, members: members, history: history{began: time.Now()}}
	for group := range groupCount {
		tr.keys = append(tr.keys, keyIn(group, "key"))
	}
	t.Cleanup(tr.shutDown)
	tr.start(members...)
	stopLoad := tr.startLoad()
	defer stopLoad()
	tr.awaitService()

	hot := groupOf([]byte(hotKey))
	leader := tr.leaderOf(hot)
	t.Logf("killing node %d, the hot group's leader", leader.id)
	tr.kill(leader)
	tr.awaitService()
	tr.start(leader)
	tr.awaitService()

	leader = tr.leaderOf(hot)
	follower, other := members[leader.id%nodeCount], members[(leader.id+1)%nodeCount]
	t.Logf("killing node %d, a follower in the hot group", follower.id)
	tr.kill(follower)
	// The last of these writes is in no append that may still be queued for the follower.
	// Once the others have compacted it, only a snapshot can bring it there.
	missed := keyIn(hot, "missed")
	for range maxInflight + 1 {
		tr.insist(leader, missed, true)
	}
	written := statusOf(t, leader.address).Groups[hot].Applied
	for _, m := range []*member{leader, other} {
		eventually(t, "compaction", func() bool { return statusOf(t, m.address).Groups[hot].FirstIndex > written })
	}
	tr.start(follower)
	tr.insist(follower, missed, false)
	tr.awaitService()
	assert.Positive(t, statusOf(t, follower.address).Groups[hot].SnapshotsReceived, "snapshots that the follower received")

	t.Log("killing all three")
	tr.kill(members...)
	tr.start(members...)
	tr.awaitService()

	stopLoad()
	for _, m := range members {
		for _, key := range append(tr.keys, hotKey, missed) {
			tr.insist(m, key, false)
		}
	}
	t.Logf("%d calls, of which %d were answered", len(tr.history.calls), tr.history.answers())
	require.NoError(t, tr.history.check())
}

func keyIn(group int, prefix string) string {
	for i := 0; ; i++ {
		if key := fmt.Sprint(prefix, "-", i); groupOf([]byte(key)) == group {
			return key
		}
	}
}

func (tr *trial) start(members ...*member) {
	for _, m := range members {
		if hangingUp := tr.hangingUp[m.id-1]; hangingUp != nil {
			require.NoError(tr, hangingUp.Close())
		}
		require.NoError(tr, m.start())
		tr.up[m.id-1].Store(true)
	}
}

func (tr *trial) kill(members ...*member) {
	for _, m := range members {
		require.NoError(tr, m.process.Process.Kill())
		tr.up[m.id-1].Store(false)
	}
	for _, m := range members {
		require.EqualError(tr, m.process.Wait(), "signal: killed")
		var err error
		tr.hangingUp[m.id-1], err = m.hangUp()
		require.NoError(tr, err)
	}
}

func (tr *trial) shutDown() {
	for i, m := range tr.members {
		if tr.up[i].Load() {
			assert.NoError(tr, m.stdin.Close())
			assert.NoError(tr, m.process.Wait(), "node %d", m.id)
		}
		assert.NoError(tr, m.socket.Close())
	}
}

func (tr *trial) call(m *member, key string, put bool) bool {
	value := ""
	if put {
		value = fmt.Sprint(tr.values.Add(1))
	}
	return tr.history.call(m.address, key, value)
}

// insist repeats a call until it is answered.
func (tr *trial) insist(m *member, key string, put bool) {
	eventually(tr.T, fmt.Sprintf("node %d to answer for %q", m.id, key), func() bool { return tr.call(m, key, put) })
}

func (tr *trial) startLoad() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var clients sync.WaitGroup
	for client := range clientCount {
		random := rand.New(rand.NewPCG(1, uint64(client)))
		clients.Go(func() {
			for ctx.Err() == nil {
				node, key := random.IntN(nodeCount), hotKey
				if random.IntN(4) > 0 {
					key = tr.keys[random.IntN(groupCount)]
				}
				if !tr.up[node].Load() || !tr.call(tr.members[node], key, random.IntN(3) > 0) {
					time.Sleep(10 * time.Millisecond)
				}
			}
		})
	}
	return func() {
		cancel()
		clients.Wait()
	}
}

// awaitService waits until every running node knows a running leader for every group, and then for more of the load.
func (tr *trial) awaitService() {
	for i, m := range tr.members {
		eventually(tr.T, "leaders", func() bool {
			if !tr.up[i].Load() {
				return true
			}
			for _, g := range statusOf(tr.T, m.address).Groups {
				if g.Leader == 0 || !tr.up[g.Leader-1].Load() {
					return false
				}
			}
			return true
		})
	}
	more := 1000
	if testing.Short() {
		more = 200
	}
	enough := tr.history.answers() + more
	eventually(tr.T, "answers", func() bool { return tr.history.answers() >= enough })
}

func (tr *trial) leaderOf(group int) (leader *member) {
	eventually(tr.T, "a leader", func() bool {
		for _, m := range tr.members {
			if statusOf(tr.T, m.address).Groups[group].Leader == m.id {
				leader = m
			}
		}
		return leader != nil
	})
	return leader
}
