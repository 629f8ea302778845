//go:build guest && linux

package guest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/docker/guest/powercut"
)

// Ten cuts reach every method, and twenty reach each under both back ends.
var cuts = flag.Int("cuts", 10, "power cuts for each machine")

// mostCuts bounds the wait for what only some boots do, such as to leave records only in a buffer.
const mostCuts = 40

// longestRun bounds the random time between every log's being at work and the cut.
const longestRun = 400 * time.Millisecond

func testPowerCuts(t *testing.T, rig powercut.Rig) {
	c := newCutter(t, rig)
	require.NoError(t, c.run(*cuts))
	for _, log := range rig.Logs {
		name, l := log.Name, c.ledgers[log.Name]
		t.Logf("%s: %d power cuts lost nothing: %d records acknowledged, %d checks of them, %d front and %d back truncations",
			name, c.cuts, l.Acknowledged, l.Checked, l.Fronts, l.Backs)
		assert.Positive(t, min(l.Checked, l.Fronts, l.Backs), "%s did too little to show anything", name)
		if log.Buffered {
			t.Logf("%s: %d cuts left records only in the ring, %d in all", name, l.RingCuts, l.RingOnly)
			assert.Positive(t, l.RingCuts, "%s never needed its buffer", name)
		}
	}
}

func testUnsynced(t *testing.T) {
	err := newCutter(t, powercut.Unsynced).run(mostCuts)
	require.ErrorIs(t, err, powercut.ErrLost)
	t.Logf("as it should be: %v", err)
}

// A cutter boots one machine again and again, and keeps account of its logs.
type cutter struct {
	t       *testing.T
	rig     powercut.Rig
	state   string
	cuts    int
	ledgers map[string]*powercut.Ledger
}

func newCutter(t *testing.T, rig powercut.Rig) *cutter {
	c := &cutter{t: t, rig: rig, state: t.TempDir(), ledgers: map[string]*powercut.Ledger{}}
	for _, log := range rig.Logs {
		c.ledgers[log.Name] = powercut.NewLedger()
	}
	return c
}

// run cuts the power n times, or more until each log has done enough, and boots once more to check the last.
func (c *cutter) run(n int) error {
	for ; ; c.cuts++ {
		backend := backends[c.cuts%len(backends)]
		cut := c.cuts < n || c.cuts < mostCuts && c.didTooLittle()
		if err := c.boot(c.cuts, backend, cut); err != nil {
			return fmt.Errorf("after %d cuts, under back end %s: %w", c.cuts, backend, err)
		}
		if !cut {
			return nil
		}
	}
}

func (c *cutter) didTooLittle() bool {
	return slices.ContainsFunc(c.rig.Logs, func(log powercut.Log) bool {
		l := c.ledgers[log.Name]
		return min(l.Checked, l.Fronts, l.Backs) == 0 || log.Buffered && l.RingCuts == 0
	})
}

func (c *cutter) boot(boot int, backend string, cut bool) error {
	cmd := machine(c.t, append(strings.Fields(c.rig.Flags), "--state", c.state, "--", cutWriter(backend),
		"-rig="+c.rig.Name(), fmt.Sprint("-boot=", boot), fmt.Sprint("-work=", cut))...)
	var stderr, chatter bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	require.NoError(c.t, err)
	require.NoError(c.t, cmd.Start())

	var failure error
	var timer *time.Timer
	killed := make(chan error, 1)
	found, working := map[string]bool{}, map[string]bool{}
	lines := bufio.NewScanner(stdout)
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		var e powercut.Event
		if json.Unmarshal(lines.Bytes(), &e) != nil || c.ledgers[e.Log] == nil {
			fmt.Fprintln(&chatter, lines.Text()) // or the line that the cut tore
			continue
		}
		if err := c.ledgers[e.Log].Enter(e); err != nil && failure == nil {
			failure = fmt.Errorf("%s: %w", e.Log, err)
		}
		switch e.Op {
		case powercut.Found:
			found[e.Log] = true
		case powercut.Back: // the last kind of call to get its turn
			working[e.Log] = true
		}
		if timer == nil && len(working) == len(c.ledgers) {
			timer = time.AfterFunc(rand.N(longestRun), func() { killed <- cutPower(c.state) })
		}
	}
	ended := errors.Join(lines.Err(), cmd.Wait())

	switch {
	case timer != nil && !timer.Stop():
		ended = <-killed
	case cut:
		ended = errors.Join(errors.New("the machine stopped before the cut"), ended)
	}
	if len(found) < len(c.ledgers) {
		ended = errors.Join(errors.New("not every log was checked"), ended)
	}
	if failure == nil && ended != nil {
		return fmt.Errorf("%w\n%s%s", ended, &chatter, &stderr)
	}
	return failure
}

// cutPower kills the machine whose state is in the given directory.
func cutPower(state string) error {
	text, err := os.ReadFile(filepath.Join(state, "qemu.pid"))
	if err != nil {
		return err
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || pid <= 1 {
		return fmt.Errorf("qemu.pid holds %q, not a process id", text)
	}
	return syscall.Kill(pid, syscall.SIGKILL)
}
