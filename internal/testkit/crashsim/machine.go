// Package crashsim is a computer's storage in memory, to mount under the real code. At any system
// call, flush or fence it yields the [State] that a kill would leave, and from that the states
// that power loss could.
//
// On a disk, writes pass through a page cache and a volatile device cache. Until a barrier, each
// 512-byte sector may hold any version that it has had since the last one. On pmem the same goes
// for each 8-byte word, under every method. File sizes and directory changes are lost
// independently of the data and of each other, but a rename never leaves a file without a name.
//
// A [Search] checks the states that a [Loss] could leave at each [Moment]. Package pmemtest and the
// project's own crash tests both use it.
package crashsim

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// The volumes of a Machine, which are the directories of its root. They crash together.
const (
	Disk = "disk"
	Pmem = "pmem"
)

// Op is a kind of call.
type Op string

// The calls that an Interceptor sees.
const (
	OpOpen      Op = "open"
	OpRead      Op = "read"
	OpReadDir   Op = "readdir"
	OpCreate    Op = "create"
	OpMkdir     Op = "mkdir"
	OpRemove    Op = "remove"
	OpRename    Op = "rename"
	OpWrite     Op = "write"
	OpResize    Op = "resize"
	OpWriteback Op = "sync_file_range"
	OpFsync     Op = "fsync"
	OpFdatasync Op = "fdatasync"
	OpSync      Op = "O_SYNC"  // the second half of a write
	OpDsync     Op = "O_DSYNC" // likewise
	OpMsync     Op = "msync"
	OpSyncDir   Op = "syncdir"
	OpFlush     Op = "flush"
	OpFence     Op = "fence"
	OpStored    Op = "stored" // follows a store to a mapping, on a watched Machine
	OpMark      Op = "mark"   // not a call, but [Machine.Mark]
)

// Barrier reports whether op is one of the calls that make something durable.
func (op Op) Barrier() bool {
	switch op {
	case OpFsync, OpFdatasync, OpSync, OpDsync, OpMsync, OpSyncDir, OpFlush, OpFence:
		return true
	}
	return false
}

// ReadOnly reports whether op changes nothing.
func (op Op) ReadOnly() bool {
	return op == OpOpen || op == OpRead || op == OpReadDir || op == OpStored
}

// Outcome is what becomes of a call. One that makes no sense for the call is Proceed.
type Outcome int

const (
	// Proceed carries the call out.
	Proceed Outcome = iota
	// Drop makes a barrier succeed without doing anything.
	Drop
	// Interrupt is EINTR, with nothing done.
	Interrupt
	// Short transfers part of a read or write.
	Short
	// FailIO is EIO. A write may be partly done. A sync leaves the dirty pages clean and cached,
	// though only some of their sectors have reached the disk.
	FailIO
	// FailFull is FailIO with ENOSPC.
	FailFull
	// FailWhole is FailIO at its worst: none of the write is done, and no sector of the sync.
	FailWhole
)

func (o Outcome) err() error {
	switch o {
	case Interrupt:
		return syscall.EINTR
	case FailIO, FailWhole:
		return syscall.EIO
	case FailFull:
		return syscall.ENOSPC
	}
	return nil
}

// Call is a call that is about to happen.
type Call struct {
	Op   Op
	Path string

	machine *Machine
}

// Kill returns the state just before the call. It is valid only inside the Interceptor.
func (c Call) Kill() *State { return c.machine.snapshot() }

// Interceptor decides the outcome of each call. It runs in the caller's goroutine with the
// Machine locked, so it must not use the Machine's files or methods.
type Interceptor func(Call) Outcome

// Machine is a running computer's storage, and a vfs.FS. It is safe for concurrent use.
type Machine struct {
	root      string
	seed      uint64
	unmount   func()
	memory    memory
	scheduler *Scheduler // may be nil
	watcher   *watcher   // may be nil
	lasting   bool       // it will not crash, so nothing follows its stores and flushes

	mu        sync.Mutex
	state     *State
	chance    chance
	intercept Interceptor
}

var mounted atomic.Uint64

// Boot mounts a copy of s at a path of its own, with nothing open, mapped or locked. The seed
// decides what failed calls leave behind, and the random bytes that are drawn for its files.
func Boot(s *State, seed uint64) *Machine {
	root, _ := filepath.Abs(fmt.Sprintf("/crashsim-%d", mounted.Add(1))) // rooted already, but for a drive letter
	return BootAt(root, s, seed)
}

// BootAt is Boot at the given absolute path.
func BootAt(root string, s *State, seed uint64) *Machine {
	return (&Machine{}).boot(root, s, seed)
}

// BootScheduled is BootAt for a Machine whose calls wait for the Scheduler, unless that is nil.
func BootScheduled(root string, s *State, seed uint64, scheduler *Scheduler) *Machine {
	return (&Machine{scheduler: scheduler}).boot(root, s, seed)
}

// BootLasting is BootAt for a Machine that only serves to check a state. It is cheaper, and panics if it is killed.
func BootLasting(root string, s *State, seed uint64) *Machine {
	return (&Machine{lasting: true}).boot(root, s, seed)
}

func (m *Machine) boot(root string, s *State, seed uint64) *Machine {
	m.root, m.seed, m.state, m.chance = root, seed, s.clone(), newChance(seed)
	m.unmount = vfs.Mount(root, m)
	return m
}

// enter begins a call, and locks the Machine.
func (m *Machine) enter() {
	if m.scheduler != nil {
		m.scheduler.Yield()
	}
	m.pause()
	m.mu.Lock()
}

// leave ends a call.
func (m *Machine) leave() {
	m.mu.Unlock()
	m.pause()
}

// Unmount takes the Machine's paths away. Files that are open go on working.
func (m *Machine) Unmount() { m.unmount() }

// Path returns the full name of a path that starts with a volume.
func (m *Machine) Path(elem ...string) string { return filepath.Join(m.root, filepath.Join(elem...)) }

// Intercept replaces the Interceptor, which may be nil. The old one is not running on return.
func (m *Machine) Intercept(i Interceptor) {
	m.enter()
	defer m.leave()
	m.intercept = i
}

// Kill returns what killing every process would leave now: the caches, but no handle, mapping or
// lock. The Machine itself runs on, so that its users can be shut down in peace.
func (m *Machine) Kill() *State {
	m.enter()
	defer m.leave()
	return m.snapshot()
}

// FillRandom implements vfs.Seeded.
func (m *Machine) FillRandom(b []byte) {
	m.enter()
	defer m.leave()
	source := rand.NewPCG(m.seed, m.state.Entropy)
	for i := range b {
		b[i] = byte(source.Uint64())
	}
	m.state.Entropy = source.Uint64()
}

// Mark shows the Interceptor a moment between calls.
func (m *Machine) Mark() {
	m.enter()
	defer m.leave()
	m.before(OpMark, "")
}

// SetFree leaves a volume room for n more bytes, or for any number if n is negative.
func (m *Machine) SetFree(volume string, n int64) {
	m.enter()
	defer m.leave()
	if delete(m.state.Capacity, volume); n >= 0 {
		m.state.Capacity[volume] = m.state.used(m.state.Nodes[rootID].Entries[volume]) + n
	}
}

// Evict drops every clean page that is not mapped, as memory pressure would.
func (m *Machine) Evict() {
	m.enter()
	defer m.leave()
	for _, n := range m.state.Nodes {
		n.evict(0, len(n.Cache))
	}
}

func (m *Machine) snapshot() *State {
	if m.lasting {
		panic("crashsim: a lasting Machine does not know what is durable")
	}
	for _, n := range m.state.Nodes {
		n.absorb(0, len(n.Cache))
	}
	s := m.state.clone()
	s.undrained = m.memory.undrained()
	if m.watcher != nil {
		s.history = m.watcher.latest
	}
	return s
}

func (m *Machine) before(op Op, path string) Outcome {
	if m.intercept == nil {
		return Proceed
	}
	return m.intercept(Call{op, path, m})
}
