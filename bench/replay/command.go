//go:build linux

package replay

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/wal"
)

// command builds pmemwal, the first time, from the working directory's module.
func (s *suite) command(arguments ...string) (*exec.Cmd, error) {
	program := filepath.Join(s.dir, "pmemwal")
	if !s.built[program] {
		root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/pmemkit/pmem").Output()
		if err != nil {
			return nil, fmt.Errorf("pmemwal can be built only from inside the repository: %w", err)
		}
		build := exec.Command("go", "build", "-C", strings.TrimSpace(string(root)), "-o", program, "./cmd/pmemwal")
		build.Stderr = os.Stderr
		if err := build.Run(); err != nil {
			return nil, fmt.Errorf("building pmemwal: %w", err)
		}
		s.built[program] = true
	}
	command := exec.Command(program, arguments...)
	command.Stderr = os.Stderr
	return command, nil
}

type closerFunc func() error

func (f closerFunc) Close() error { return f() }

// dump counts the lines of the command, whose start is on the clock.
func (s *suite) dump(flags ...string) opener {
	return func(log fixture.Log, _ wal.Options) (pass, io.Closer, error) {
		command, err := s.command(append([]string{"dump", log.Dir, "--json"}, flags...)...)
		if err != nil {
			return nil, nil, err
		}
		output, err := command.StdoutPipe()
		return func(yield func(error) bool) {
			if err := command.Start(); err != nil {
				yield(err)
				return
			}
			lines := bufio.NewScanner(output)
			lines.Buffer(make([]byte, 64<<10), 0)
			for lines.Scan() {
				if !yield(nil) {
					return
				}
			}
		}, closerFunc(func() error { return errors.Join(output.Close(), command.Wait()) }), err
	}
}

func (s *suite) compareImports() error {
	text := func(_ uint64, record []byte) string { return string(record) }
	object := func(index uint64, record []byte) string {
		return fmt.Sprintf(`{"index":%d,"data":"%s"}`, index, base64.StdEncoding.EncodeToString(record))
	}
	return s.compare("op=import", "append of the same lines",
		s.importer("append", text), s.importer("append-json", object, "--input", "json"))
}

func (s *suite) importer(name string, line func(uint64, []byte) string, flags ...string) harness.Contender {
	count := s.records / 2
	lines := source{name, func(in fixture.Log) error {
		var text bytes.Buffer
		for i := range count {
			text.WriteString(line(i+1, fmt.Appendf(nil, "%0*d", recordSize, i+1)) + "\n")
		}
		return errors.Join(os.Mkdir(in.Dir, 0o700), os.WriteFile(filepath.Join(in.Dir, "lines"), text.Bytes(), 0o600))
	}}
	return harness.Contender{Name: name, Round: func() (_ harness.Sample, err error) {
		in, err := s.prepare(lines)
		if err != nil {
			return nil, err
		}
		target := fixture.Log{Dir: filepath.Join(s.dir, "imported")}
		command, err := s.command(append([]string{"append", target.Dir}, flags...)...)
		if err != nil {
			return nil, err
		}
		input, err := os.Open(filepath.Join(in.Dir, "lines"))
		if err != nil {
			return nil, err
		}
		command.Stdin = input
		start := time.Now()
		err = command.Run()
		sample := rateSince(start, count)
		return sample, errors.Join(err, input.Close(), checkCount(target, count), fixture.Discard(target.Dir, s.Quick))
	}}
}

func checkCount(s fixture.Log, count uint64) error {
	log, err := fixture.Open(s, wal.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	first, next := log.Bounds()
	if next-first != count {
		err = fmt.Errorf("imported %d of %d records", next-first, count)
	}
	return errors.Join(err, log.Close())
}
