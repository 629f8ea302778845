package enginetest

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

// Rig runs workers on one database, on forced pmem.
type Rig struct {
	Config
	Ledger
}

// Kills kills 100 workers, or 10 in a short test. With plainToo, every third goes without the adapter.
func (r *Rig) Kills(t *testing.T, plainToo bool) {
	kills, random := 100, rand.New(rand.NewPCG(1, 2))
	if testing.Short() {
		kills = 10
	}
	for i := range kills {
		r.Plain = plainToo && i%3 == 1
		writes := 1 + random.IntN([]int{3, 100, 1000}[random.IntN(3)])
		require.Empty(t, r.Run(t, writes), "the worker ended by itself")
	}
	r.Plain = false
	require.Empty(t, r.Run(t, 0))
	t.Logf("%d kills lost none of %d acknowledged writes", kills, r.Acked)
}

// Run starts a worker, which must find every acknowledged write, and kills it after so many more. With 0 it only checks.
// If the worker fails, Run returns what it said.
func (r *Rig) Run(t *testing.T, writes int) (failure string) {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), self, "-engine.dir", r.Dir, "-engine.wal", r.WALDir,
		fmt.Sprint("-engine.plain=", r.Plain), fmt.Sprint("-engine.check=", writes == 0))
	cmd.Env = append(os.Environ(), "PMEM_IS_PMEM_FORCE=1", "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	worker := testenv.Start(t, cmd)
	var said strings.Builder

	found, goal := r.Found, r.Acked+writes
	for {
		line, ok := worker.Line()
		if !ok {
			break
		}
		known, err := r.Enter(line)
		require.NoError(t, err)
		if !known {
			fmt.Fprintln(&said, line)
		} else if writes > 0 && r.Acked == goal {
			require.NoError(t, cmd.Process.Kill())
		}
	}
	if err := cmd.Wait(); err != nil && (writes == 0 || r.Acked < goal) {
		return fmt.Sprintf("%v\n%s%s", err, &said, &worker.Complaints)
	}
	require.Equal(t, found+Writers, r.Found)
	return ""
}

// Files holds the regular files of a directory, as a crash would leave them.
type Files map[string][]byte

// ReadFiles takes the files of a directory whose database is at rest. It passes over any that goes meanwhile.
func ReadFiles(t *testing.T, dir string) Files {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	files := Files{}
	for _, entry := range entries {
		if data, err := os.ReadFile(filepath.Join(dir, entry.Name())); entry.Type().IsRegular() && !os.IsNotExist(err) {
			require.NoError(t, err)
			files[entry.Name()] = data
		}
	}
	return files
}

// Write puts the files in dir, in place of what it holds.
func (f Files) Write(t *testing.T, dir string) {
	require.NoError(t, os.RemoveAll(dir))
	require.NoError(t, os.MkdirAll(dir, 0o700))
	for name, data := range f {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
}

// Tear returns a file in which only some of the 8-byte words that changed between two versions have reached the medium.
func Tear(random *rand.Rand, before, after []byte) []byte {
	torn := append(bytes.Clone(before), make([]byte, max(len(after)-len(before), 0))...)
	var changed []int
	for i := 0; i < len(after); i += 8 {
		if end := min(i+8, len(after)); !bytes.Equal(torn[i:end], after[i:end]) {
			changed = append(changed, i)
		}
	}
	// Losing few words leaves more that looks whole.
	lost := []int{1, 3, len(changed) / 2, len(changed) - 1}[random.IntN(4)]
	for _, n := range random.Perm(len(changed))[min(max(lost, 0), len(changed)):] {
		i := changed[n]
		copy(torn[i:], after[i:min(i+8, len(after))])
	}
	return torn
}
