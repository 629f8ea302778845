package sqlitevfs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"

	"github.com/pmemkit/pmem/walfile"
)

// A WAL is a header and then frames, each of which is a header and a page. Each is a write of its own,
// except that under psow=0 SQLite splits the one that crosses the end of a commit's last sector.
const (
	walHeaderSize   = 32 // with the page size at 8, and the salt at 16
	frameHeaderSize = 24 // with a number at 4 that is 0 unless it ends a commit, the salt at 8, and a running checksum
	saltSize        = 8
)

// mappedWAL is a WAL on pmem, which the process's connections share. What it writes is durable at once.
//
// Other processes write the file too, perhaps without this package. They may truncate it, and leave frames unsynced
// on which later ones depend. They do so under SQLite's write lock, and so only between this process's transactions.
type mappedWAL struct {
	path       string
	info       fs.FileInfo
	plain      *os.File
	syncOthers func(*os.File) error // makes other processes' writes durable
	users      int                  // shared.mu guards it

	mu   sync.RWMutex
	file *walfile.File // nil until the first write, and after a failure
	// last is the latest header that was written here, when all before it was durable. While the file still
	// holds it, that stays true, as its checksum covers the earlier frames.
	last      []byte
	lastOff   int64
	frameSize int64 // from the WAL's header
	scratch   [walHeaderSize]byte
}

var shared struct {
	mu   sync.Mutex
	wals map[string]*mappedWAL
}

func share(path string) (*mappedWAL, error) {
	plain, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	info, err := plain.Stat()
	if err != nil {
		return nil, errors.Join(err, plain.Close())
	}
	shared.mu.Lock()
	defer shared.mu.Unlock()
	if m := shared.wals[path]; m != nil && os.SameFile(m.info, info) {
		m.users++
		_ = plain.Close() // nothing was written
		return m, nil
	}
	if shared.wals == nil {
		shared.wals = map[string]*mappedWAL{}
	}
	shared.wals[path] = &mappedWAL{path: path, info: info, plain: plain, syncOthers: datasync, users: 1}
	return shared.wals[path], nil
}

func (m *mappedWAL) release() error {
	shared.mu.Lock()
	m.users--
	last := m.users == 0
	if last && shared.wals[m.path] == m {
		delete(shared.wals, m.path)
	}
	shared.mu.Unlock()
	if !last {
		return nil
	}
	m.unmap()
	return m.plain.Close()
}

// read reports whether the mapping holds all of p. SQLite reads only within the file's present size.
func (m *mappedWAL) read(p []byte, off int64) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.fill(p, off)
}

func (m *mappedWAL) fill(p []byte, off int64) bool {
	if m.file == nil {
		return false
	}
	_, err := m.file.ReadAt(p, off)
	return err == nil
}

func (m *mappedWAL) write(p []byte, off int64) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// Every transaction begins with a header. Nothing tells where one ends, as it may be rolled back.
	if m.file == nil || m.startsHeader(off) {
		err = m.catchUp(off)
	}
	if err == nil {
		err = m.file.GrowFor(off + int64(len(p)))
	}
	if err == nil {
		_, err = m.file.WriteAt(p, off)
	}
	if err == nil && (off == 0 || m.frameSize == 0) {
		_, err = m.file.ReadAt(m.scratch[:4], 8)
		m.frameSize = frameHeaderSize + int64(binary.BigEndian.Uint32(m.scratch[:4]))
	}
	if err != nil {
		m.unmap()
	} else if m.startsHeader(off) {
		m.last, m.lastOff = append(m.last[:0], p...), off
	}
	return err
}

func (m *mappedWAL) startsHeader(off int64) bool {
	return off == 0 || (off-walHeaderSize)%m.frameSize == 0
}

// catchUp prepares for a write at off, after whatever other processes have done.
func (m *mappedWAL) catchUp(off int64) error {
	if off == m.next() && m.holdsLast() && m.surelyReaches(off+m.frameSize) {
		return nil
	}
	size, err := m.plain.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	// A store past the end of a file that has shrunk would fault, or be lost without a word.
	if m.file == nil || size < m.file.Size() {
		return m.remap(size)
	}
	if off == 0 || off == m.next() && m.holdsLast() {
		return nil
	}
	return m.syncOthers(m.plain)
}

// surelyReaches reports, without a system call, that the file is at least end bytes long.
// A read of the mapping's last page faults once the file ends before that page.
func (m *mappedWAL) surelyReaches(end int64) bool {
	size := m.file.Size()
	return end <= size-int64(os.Getpagesize()) && m.fill(m.scratch[:1], size-1)
}

// forget has the next write map the file again.
func (m *mappedWAL) forget() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unmap()
}

func (m *mappedWAL) remap(size int64) (err error) {
	m.unmap()
	if info, err := os.Stat(m.path); err != nil || !os.SameFile(info, m.info) {
		return fmt.Errorf("%q has been removed or replaced while in use: %w", m.path, fs.ErrNotExist)
	}
	if size == 0 { // walfile opens no empty file
		if err := m.plain.Truncate(walHeaderSize); err != nil {
			return err
		}
	}
	// The method is never one with direct I/O, under which two processes would undo each other's writes.
	if m.file, err = walfile.Open(m.path, &walfile.Options{Method: walfile.PmemDrain, Populate: true}); err != nil {
		return err
	}
	return errors.Join(m.plain.Sync(), syncParent(m.path))
}

func (m *mappedWAL) unmap() {
	if m.file != nil {
		_ = m.file.Close() // its writes are durable
	}
	m.file, m.last, m.frameSize = nil, m.last[:0], 0
}

// next returns the offset of the frame after last.
func (m *mappedWAL) next() int64 {
	if m.lastOff == 0 {
		return walHeaderSize
	}
	return m.lastOff + m.frameSize
}

func (m *mappedWAL) holdsLast() bool {
	isHeader := len(m.last) == frameHeaderSize || len(m.last) == walHeaderSize
	return isHeader && m.holds(m.last, m.lastOff)
}

func (m *mappedWAL) holds(want []byte, off int64) bool {
	got := m.scratch[:len(want)]
	return m.fill(got, off) && bytes.Equal(got, want)
}

// allDurable reports whether the WAL ends with a commit or a header of this process's, so a sync has nothing to do.
// On pmem a sync would also write-protect the mapping, and cost a fault for each page.
func (m *mappedWAL) allDurable() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.holdsLast() || m.lastOff > 0 && binary.BigEndian.Uint32(m.last[4:]) == 0 {
		return false
	}
	salt := m.last[8:][:saltSize]
	if m.lastOff == 0 {
		salt = m.last[16:][:saltSize]
	}
	following := m.scratch[:saltSize]
	return m.holds(salt, 16) && m.fill(following, m.next()+8) && !bytes.Equal(following, salt)
}
