package pmemtest

import (
	"fmt"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/pmemkit/pmem/internal/testkit/crashsim"
)

// Machine is the simulated storage that one call of Work runs on, or one of Recover and then Check.
// It is safe for concurrent use, until they return.
type Machine struct {
	storage *crashsim.Machine

	ackMu sync.Mutex // orders the updates of acked
	acked atomic.Int64

	onPmem, onDisk atomic.Bool // it has handed out such a path

	outlived atomic.Pointer[atomic.Bool] // once Work has returned, where to note a further call
}

func (m *Machine) noteLateCall() {
	outlived := m.outlived.Load()
	if outlived != nil {
		outlived.Store(true)
	}
}

// Pmem returns the path of a file or directory on simulated pmem. A name has the same path in Work
// and in Check. If it has slashes, any missing directories above it are made, durably. Pmem panics
// if the name leads outside the medium, as "../x" does.
func (m *Machine) Pmem(name string) string {
	m.onPmem.Store(true)
	return m.path(crashsim.Pmem, name)
}

// Disk is [Machine.Pmem] for a simulated disk, which has names of its own.
func (m *Machine) Disk(name string) string {
	m.onDisk.Store(true)
	return m.path(crashsim.Disk, name)
}

func (m *Machine) path(volume, name string) string {
	local := filepath.Join(".", name)
	if !filepath.IsLocal(local) {
		panic(fmt.Sprintf("pmemtest: the name %q leads outside the simulated %s", name, volume))
	}
	m.noteLateCall()
	m.storage.Provide(filepath.Join(volume, filepath.Dir(local)))
	return m.storage.Path(volume, local)
}

// Ack declares that the workload has come as far as n, durably, as it would tell a client. From then
// on Check is given n or more. In Recover and Check it has no effect.
func (m *Machine) Ack(n int) {
	m.noteLateCall()
	m.ackMu.Lock()
	defer m.ackMu.Unlock()
	m.acked.Store(max(m.acked.Load(), int64(n)))
	m.storage.Mark()
}

// unreachable is not a directory, so every path below it is ENOTDIR to the operating system.
const unreachable = "/dev/null"

var roots atomic.Uint64

// newRoot returns a path at which the operating system can make nothing, even for root. Its length
// is fixed, since a log may record it. The brackets make filepath.Glob fail, where it would find nothing.
func newRoot() string {
	if runtime.GOOS == "windows" {
		return fmt.Sprintf(`C:\pmemtest|[]%08d`, roots.Add(1))
	}
	return fmt.Sprintf("%s/pmemtest[]%08d", unreachable, roots.Add(1))
}
