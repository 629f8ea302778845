package fileio

import (
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// trials is how many writes of each kind are timed.
const trials = 9

// devices is what this process has learned of its devices.
var devices = &tuner{hasFUA: (*vfs.File).HasFUA, now: time.Now}

// tuner finds the faster way to make a direct write durable. O_DSYNC becomes a FUA write where the
// device has one, which on some takes far longer than a write and a flush. It is safe for concurrent use.
type tuner struct {
	hasFUA func(*vfs.File) bool
	now    func() time.Time
	known  sync.Map // from a device's number to its *verdict
}

type verdict struct {
	mu           sync.Mutex // held during the timing
	timed, flush bool
}

// prefersFlush reports whether a write and fdatasync beat O_DSYNC on f's device. It never writes to f.
func (t *tuner) prefersFlush(f *File) bool {
	if !t.hasFUA(f.handle) {
		return false
	}
	device, err := deviceOf(f.handle)
	if err != nil {
		return false
	}
	entry, _ := t.known.LoadOrStore(device, new(verdict))
	v, _ := entry.(*verdict)
	v.mu.Lock()
	defer v.mu.Unlock()
	if !v.timed {
		// A failure may be this directory's alone, or pass, so the next file tries again.
		v.flush, err = t.compare(f.dir, vfs.Parent(f.Name()), device)
		v.timed = err == nil
	}
	return v.flush
}

func deviceOf(file *vfs.File) (uint64, error) {
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	return vfs.Identify(info).Device, nil
}

// compare times the two ways in turn, on files of its own in the directory at path.
func (t *tuner) compare(dir *vfs.Dir, path string, device uint64) (flushWins bool, err error) {
	var dsync, flush trial
	defer dsync.close()
	defer flush.close()
	if err := errors.Join(dsync.open(dir, path, device, vfs.Dsync), flush.open(dir, path, device, 0)); err != nil {
		return false, err
	}
	for range trials {
		if err := errors.Join(dsync.write(t.now), flush.write(t.now)); err != nil {
			return false, err
		}
	}
	return flush.median() < dsync.median()*95/100, nil // a tie goes to the single system call
}

// trial is a temporary file of one block, and how long each write to it took.
type trial struct {
	file    *vfs.File
	flushes bool
	block   []byte
	took    []time.Duration
}

func (t *trial) open(dir *vfs.Dir, path string, device uint64, flag int) (err error) {
	if t.file, err = dir.Open(path, os.O_RDWR|vfs.Unnamed|vfs.Direct|flag, 0o600); err != nil {
		return err
	}
	if own, err := deviceOf(t.file); err != nil || own != device {
		return errors.Join(err, errors.New("the directory is on another device than the file"))
	}
	align, err := t.file.DirectAlign()
	if err != nil {
		return err
	}
	size := max(int64(align), minBlock)
	t.block, t.flushes = alignedBuffer(size, size), flag&vfs.Dsync == 0
	// The kernel uses FUA only to overwrite a block whose allocation is durable, as a segment's is.
	if _, err := t.file.WriteAt(t.block, 0); err != nil {
		return err
	}
	return t.file.Sync()
}

func (t *trial) write(now func() time.Time) error {
	t.block[0]++ // a device may skip a block of zeros
	start := now()
	_, err := t.file.WriteAt(t.block, 0)
	if err == nil && t.flushes {
		err = t.file.Datasync()
	}
	t.took = append(t.took, now().Sub(start))
	return err
}

func (t *trial) median() time.Duration { return slices.Sorted(slices.Values(t.took))[len(t.took)/2] }

func (t *trial) close() {
	if t.file != nil {
		_ = t.file.Close() // it holds nothing
	}
}
