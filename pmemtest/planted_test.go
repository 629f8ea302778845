package pmemtest_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/fallback"
	"github.com/pmemkit/pmem/pmemtest"
	"github.com/pmemkit/pmem/raw"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// A note is a file with a body of two cache lines, and in another sector a flag that says that it is there.
const (
	noteSize = 8192
	flagAt   = 0
	bodyAt   = 4096
	bodyEnd  = bodyAt + 128
)

var noteBody = bytes.Repeat([]byte("8 bytes."), (bodyEnd-bodyAt)/8)

type medium func(m *pmemtest.Machine, name string) string

var onPmem, onDisk medium = (*pmemtest.Machine).Pmem, (*pmemtest.Machine).Disk

func withMapping(path string, use func(data []byte) error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	data, _, err := raw.MapFile(path, noteSize, raw.FileCreate, 0)
	if err != nil {
		return err
	}
	return errors.Join(use(data), raw.Unmap(data))
}

// noteTest acknowledges the note once write has returned.
func noteTest(on medium, write func(path string) error) pmemtest.Test {
	return pmemtest.Test{
		Work: func(m *pmemtest.Machine) error {
			err := write(on(m, "note"))
			if err == nil {
				m.Ack(1)
			}
			return err
		},
		Check: func(m *pmemtest.Machine, acked int) error {
			return withMapping(on(m, "note"), func(data []byte) error {
				switch {
				case data[flagAt] == 0 && acked > 0:
					return errors.New("the note is gone")
				case data[flagAt] != 0 && !bytes.Equal(data[bodyAt:bodyEnd], noteBody):
					return errors.New("the note is garbled")
				}
				return nil
			})
		},
	}
}

// program returns a Test, with or without its fault.
type program func(faulty bool) pmemtest.Test

func rawNote(on medium, write func(flag, body []byte, faulty bool) error) program {
	return func(faulty bool) pmemtest.Test {
		return noteTest(on, func(path string) error {
			return withMapping(path, func(data []byte) error { return write(data[flagAt:][:8], data[bodyAt:bodyEnd], faulty) })
		})
	}
}

// rawBody writes the body in one of two ways, and then persists the flag.
func rawBody(correct, wrong func(body []byte)) program {
	return rawNote(onPmem, func(flag, body []byte, faulty bool) error {
		if faulty {
			wrong(body)
		} else {
			correct(body)
		}
		raw.MemsetPersist(flag, 1)
		return nil
	})
}

func regionNote(on medium, write func(r *pmem.Region, faulty bool) error) program {
	return func(faulty bool) pmemtest.Test {
		return noteTest(on, func(path string) error {
			r, err := pmem.Map(path, &pmem.Options{Size: noteSize})
			if err != nil {
				return err
			}
			return errors.Join(write(r, faulty), r.StoreUint64(flagAt, 1), r.Close())
		})
	}
}

func storeThroughBytes(r *pmem.Region, faulty bool) error {
	if copy(r.Bytes()[bodyAt:], noteBody); faulty {
		return nil
	}
	return r.Persist(bodyAt, bodyEnd-bodyAt)
}

// walfileNote has a Sync after each of its two writes. The fault is to skip one.
func walfileNote(skipAfter int64) program {
	return func(faulty bool) pmemtest.Test {
		return noteTest(onDisk, func(path string) error {
			f, err := walfile.Create(path, noteSize, &walfile.Options{Method: walfile.Fdatasync})
			if err != nil {
				return err
			}
			write := func(p []byte, off int64) error {
				if _, err := f.WriteAt(p, off); err != nil || faulty && off == skipAfter {
					return err
				}
				return f.Sync()
			}
			return errors.Join(write(noteBody, bodyAt), write([]byte{1}, flagAt), f.Close())
		})
	}
}

// pairOfWords updates a 16-byte field whose halves must agree. The correct way is to fill a spare one, and switch.
func pairOfWords(faulty bool) pmemtest.Test {
	field := func(data []byte, which byte) []byte { return data[64+16*int(which):][:16] }
	return pmemtest.Test{
		Work: func(m *pmemtest.Machine) error {
			return withMapping(m.Pmem("pair"), func(data []byte) error {
				if faulty {
					raw.MemsetPersist(field(data, 0), 7)
				} else {
					raw.MemsetPersist(field(data, 1), 7)
					raw.MemsetPersist(data[:1], 1)
				}
				return nil
			})
		},
		Check: func(m *pmemtest.Machine, _ int) error {
			return withMapping(m.Pmem("pair"), func(data []byte) error {
				if f := field(data, data[0]); !bytes.Equal(f[:8], f[8:]) {
					return errors.New("the field is torn")
				}
				return nil
			})
		},
	}
}

// rareFault appends a thousand words to an array, and the fault is in just one append.
func rareFault(faulty bool) pmemtest.Test {
	const count, unlucky = 1000, 703 // the last word of a line, which no later flush covers
	word := func(data []byte, i int) []byte { return data[8*i:][:8] }
	return pmemtest.Test{
		Work: func(m *pmemtest.Machine) error {
			return withMapping(m.Pmem("array"), func(data []byte) error {
				for i := range count {
					if binary.LittleEndian.PutUint64(word(data, i), 1); !faulty || i != unlucky {
						raw.Persist(word(data, i))
					}
					m.Ack(i + 1)
				}
				return nil
			})
		},
		Check: func(m *pmemtest.Machine, acked int) error {
			return withMapping(m.Pmem("array"), func(data []byte) error {
				for i := range acked {
					if word(data, i)[0] != 1 {
						return fmt.Errorf("word %d is gone", i)
					}
				}
				return nil
			})
		},
	}
}

func asyncAppends(faulty bool) pmemtest.Test {
	return pmemtest.Test{
		Work: func(m *pmemtest.Machine) error {
			log, err := wal.Open(m.Disk("log"), logOptions)
			if err != nil {
				return err
			}
			// The log's goroutine may beat one early Ack, but not all of them.
			for i := 0; i < 20 && err == nil; i++ {
				var last uint64
				if last, err = log.AppendAsync(noteBody); err == nil && !faulty {
					err = log.WaitDurable(context.Background(), last)
				}
				m.Ack(int(last))
			}
			return errors.Join(err, log.Close())
		},
		Check: checkLog(onDisk),
	}
}

var logOptions = &wal.Options{SegmentSize: 64 << 10, Logger: slog.New(slog.DiscardHandler)}

// checkLog requires every record up to the index acked.
func checkLog(on medium) func(*pmemtest.Machine, int) error {
	return func(m *pmemtest.Machine, acked int) error {
		log, err := wal.Open(on(m, "log"), logOptions)
		if err != nil {
			return err
		}
		if _, next := log.Bounds(); int(next) <= acked {
			err = fmt.Errorf("record %d is gone", next)
		}
		return errors.Join(err, log.Close())
	}
}

func elsewhere(f func()) {
	var other sync.WaitGroup
	other.Go(f)
	other.Wait()
}

func persistBody(body []byte) { raw.MemcpyPersist(body, noteBody) }

// What a Violation should say. The lost bytes and the site's source are regular expressions.
const (
	flagOnPmem = `"note" on pmem: bytes \[0, 8\)`
	bodyOnPmem = `"note" on pmem: bytes \[(4096, 4104|4160, 4168)\)` // a word of either line is enough
	bodyOnDisk = `"note" on disk: bytes \[4096, 4224\)`

	unflushed = "had not been flushed"
	undrained = "had not drained"
	unsynced  = "had not been synced"
	notLost   = "Nothing was lost"

	atAck     = `m\.Ack\(`
	atPublish = `MemsetPersist\(flag|StoreUint64\(flagAt|Msync\(flag|` + atAck // the flag may be durable early
)

var plantedFaults = []struct {
	name              string
	program           program
	lost, cause, site string
}{
	{"no flush", rawBody(
		func(b []byte) { copy(b, noteBody); raw.Flush(b); raw.Drain() },
		func(b []byte) { copy(b, noteBody); raw.Drain() },
	), bodyOnPmem, unflushed, atPublish},
	{"no drain between the data and the flag", rawBody(
		func(b []byte) { raw.MemcpyNodrain(b, noteBody); raw.Drain() },
		func(b []byte) { raw.MemcpyNodrain(b, noteBody) },
	), bodyOnPmem, undrained, `MemsetPersist\(flag`},
	{"no drain before the Ack", rawNote(onPmem, func(flag, body []byte, faulty bool) error {
		persistBody(body)
		if raw.MemsetNodrain(flag, 1); !faulty {
			raw.Drain()
		}
		return nil
	}), flagOnPmem, undrained, atAck},
	{"a drain on another goroutine", rawBody(
		func(b []byte) { elsewhere(func() { raw.MemcpyNodrain(b, noteBody); raw.Drain() }) },
		func(b []byte) { elsewhere(func() { raw.MemcpyNodrain(b, noteBody) }); elsewhere(raw.Drain) },
	), bodyOnPmem, undrained, atPublish},
	{"a drain before the flush", rawBody(
		func(b []byte) { copy(b, noteBody); fallback.Flush(b); fallback.Drain() },
		func(b []byte) { copy(b, noteBody); fallback.Drain(); fallback.Flush(b) },
	), bodyOnPmem, undrained, `MemsetPersist\(flag`},
	{"a store after the flush", rawBody(
		func(b []byte) { copy(b, noteBody[:120]); copy(b[120:], noteBody); raw.Flush(b); raw.Drain() },
		func(b []byte) { copy(b, noteBody[:120]); raw.Flush(b); copy(b[120:], noteBody); raw.Drain() },
	), `"note" on pmem: bytes \[4216, 4224\)`, unflushed, atPublish},
	{"a flush one line short", rawBody(
		func(b []byte) { copy(b, noteBody); raw.Persist(b[:65]) },
		func(b []byte) { copy(b, noteBody); raw.Persist(b[:64]) },
	), `"note" on pmem: bytes \[4160, 4168\)`, unflushed, atPublish},
	{"a flush of the source", rawBody(
		func(b []byte) { copy(b, noteBody); raw.Persist(b) },
		func(b []byte) { copy(b, noteBody); raw.Persist(noteBody) },
	), bodyOnPmem, unflushed, atPublish},
	{"MemNoflush", rawBody(
		func(b []byte) { raw.Memcpy(b, noteBody, raw.MemNodrain); raw.Drain() },
		func(b []byte) { raw.Memcpy(b, noteBody, raw.MemNoflush); raw.Drain() },
	), bodyOnPmem, unflushed, atPublish},
	{"publishing before the data", rawNote(onPmem, func(flag, body []byte, faulty bool) error {
		if faulty {
			raw.MemsetPersist(flag, 1) // too early
		}
		persistBody(body)
		raw.MemsetPersist(flag, 1)
		return nil
	}), "", notLost, "too early"},
	{"a torn 16-byte field", pairOfWords, `"pair" on pmem: bytes \[(64, 72|72, 80)\)`, "it was torn", `field\(data, 0\)`},
	{"one flush missing in a thousand", rareFault, `"array" on pmem: bytes \[5624, 5632\)`, unflushed, `raw\.Persist\(word|` + atAck},
	{"msync forgotten on a disk", rawNote(onDisk, func(flag, body []byte, faulty bool) error {
		var err error
		if persistBody(body); !faulty {
			err = raw.Msync(body)
		}
		flag[0] = 1
		return errors.Join(err, raw.Msync(flag))
	}), bodyOnDisk, unsynced, atPublish},
	{"no Persist after a store to Bytes, on pmem", regionNote(onPmem, storeThroughBytes), bodyOnPmem, unflushed, atPublish},
	{"no Persist after a store to Bytes, on a disk", regionNote(onDisk, storeThroughBytes), bodyOnDisk, unsynced, atPublish},
	{"no drain after a raw copy to Bytes", regionNote(onPmem, func(r *pmem.Region, faulty bool) error {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		if raw.MemcpyNodrain(r.Bytes()[bodyAt:], noteBody); !faulty {
			raw.Drain()
		}
		return nil
	}), bodyOnPmem, undrained, `StoreUint64\(flagAt`},
	{"no Sync between the data and the flag", walfileNote(bodyAt), bodyOnDisk, unsynced, `f\.Sync\(`},
	{"no Sync before the Ack", walfileNote(flagAt), `"note" on disk: bytes \[0, 8\)`, unsynced, atAck},
	// The record is still in the log's memory, or its goroutine has begun to write it.
	{"Ack before WaitDurable", asyncAppends, `("log/.*" on disk: bytes .*)?`, notLost + "|" + unsynced, atAck},
}

func TestPlantedFaults(t *testing.T) {
	t.Parallel()
	for _, planted := range plantedFaults {
		t.Run(planted.name, func(t *testing.T) {
			t.Parallel()
			t.Run("correct", func(t *testing.T) { pmemtest.Run(t, planted.program(false)) })
			t.Run("faulty", func(t *testing.T) {
				_, err := pmemtest.Explore(planted.program(true))
				var violation *pmemtest.Violation
				require.ErrorAs(t, err, &violation)
				t.Log(violation)
				assert.Regexp(t, "^"+planted.lost+"$", strings.Join(violation.Lost, "\n"))
				assert.Regexp(t, planted.cause, violation.Error())
				assert.Regexp(t, planted.site, plantedSource(t, violation.Site))
				for _, part := range append(violation.Lost, violation.Site, violation.Err.Error()) {
					assert.ErrorContains(t, violation, part)
				}
			})
		})
	}
}

// plantedSource returns the line of this file that a site names.
func plantedSource(t *testing.T, site string) string {
	_, line, found := strings.Cut(site, "/planted_test.go:")
	require.True(t, found, "%s is not in this file", site)
	number, err := strconv.Atoi(line)
	require.NoError(t, err)
	source, err := os.ReadFile("planted_test.go")
	require.NoError(t, err)
	return strings.Split(string(source), "\n")[number-1]
}
