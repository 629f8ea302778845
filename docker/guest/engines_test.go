//go:build guest && linux

package guest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/enginetest"
)

// workersVar names a directory that docker/build-engines has filled. Without it, the test runs that script.
const workersVar = "PMEMKIT_ENGINE_WORKERS"

// engineScript runs both engines at once, with the WAL on fsdax, the data on a disk and no override.
const engineScript = `for engine in pebble sqlite; do
	mkdir -p $DISK_DIR/$engine $PMEM_DIR/$engine && sync
	./$engine -engine.dir $DISK_DIR/$engine -engine.wal $PMEM_DIR/$engine -engine.require-pmem -engine.check=%t &
done; wait`

// warmWrites is how many writes each engine makes before the cut is due.
const warmWrites = 40

func testEnginePowerCuts(t *testing.T) {
	workers := os.Getenv(workersVar)
	if workers == "" {
		workers = t.TempDir()
		output, err := exec.Command("../build-engines", workers).CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	state, ledgers := t.TempDir(), []*enginetest.Ledger{{Name: "pebble"}, {Name: "sqlite"}}
	for boot := range *cuts + 1 {
		require.NoError(t, bootEngines(t, workers, state, ledgers, boot < *cuts), "after %d cuts", boot)
	}
	for _, l := range ledgers {
		require.Equal(t, (*cuts+1)*enginetest.Writers, l.Found)
		t.Logf("%s: %d power cuts lost none of %d acknowledged writes", l.Name, *cuts, l.Acked)
	}
}

func bootEngines(t *testing.T, workers, state string, ledgers []*enginetest.Ledger, cut bool) error {
	args, goals := []string{"--pmem", "fsdax", "--disk", "--state", state}, map[*enginetest.Ledger]int{}
	for _, l := range ledgers {
		args, goals[l] = append(args, "--add", filepath.Join(workers, l.Name)), l.Acked+warmWrites
	}
	cmd := machine(t, append(args, "--", "sh", "-c", fmt.Sprintf(engineScript, !cut))...)
	var stderr, chatter bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())

	var failure error
	var timer *time.Timer
	killed := make(chan error, 1)
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		known := false
		for _, l := range ledgers {
			its, err := l.Enter(lines.Text())
			if known, failure = known || its, errors.Join(failure, err); l.Acked >= goals[l] {
				delete(goals, l)
			}
		}
		if !known {
			fmt.Fprintln(&chatter, lines.Text())
		}
		if timer == nil && (len(goals) == 0 || bytes.Contains(chatter.Bytes(), []byte(" failed: "))) {
			timer = time.AfterFunc(rand.N(longestRun), func() { killed <- cutPower(state) })
		}
	}
	switch ended := cmd.Wait(); {
	case timer != nil && !timer.Stop():
		failure = errors.Join(failure, <-killed)
	case cut:
		failure = errors.Join(failure, errors.New("the machine stopped before the cut"), ended)
	default:
		failure = errors.Join(failure, ended)
	}
	if failure != nil || bytes.Contains(chatter.Bytes(), []byte(" failed: ")) || bytes.Contains(chatter.Bytes(), []byte("panic: ")) {
		return errors.Join(failure, fmt.Errorf("the machine said:\n%s%s", &chatter, &stderr))
	}
	return nil
}
