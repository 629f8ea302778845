//go:build unix

package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// patience bounds every wait, so that a hang fails at its line of the script.
const patience = 30 * time.Second

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"pmemwal": main})
}

// TestScripts runs the real command. testscript's own background processes have no pipes to
// hold or close and no exact exit status, so the scripts get a session's commands as well.
func TestScripts(t *testing.T) {
	// A shell's background job ignores Ctrl-C. So would its children, unless it has a handler.
	if signal.Ignored(os.Interrupt) {
		signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	}
	commands := map[string]func(*testscript.TestScript, bool, []string){}
	for name, command := range map[string]func(*session, []string){
		"exits": (*session).exits, "start": (*session).start, "feed": (*session).feed, "expect": (*session).expect, "until": (*session).until,
		"hangup": (*session).hangup, "signal": (*session).signal, "ends": (*session).ends, "insist": (*session).insist,
		"eventually": (*session).eventually, "lines": (*session).lines, "spoil": (*session).spoil,
		"clean": (*session).clean, "json": (*session).json, "streams": (*session).streams,
	} {
		commands[name] = func(ts *testscript.TestScript, negated bool, args []string) {
			if negated {
				ts.Fatalf("%s cannot be negated", name)
			}
			s := ts.Value(sessionKey{}).(*session)
			s.TestScript = ts
			command(s, args)
		}
	}
	testscript.Run(t, testscript.Params{
		Dir:  filepath.Join("testdata", "script"),
		Cmds: commands,
		Setup: func(env *testscript.Env) error {
			env.Values[sessionKey{}] = new(session)
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
	})
}

type sessionKey struct{}

// A session is a script, and the process that it started last.
type session struct {
	*testscript.TestScript
	process       *exec.Cmd
	input         io.WriteCloser
	output        *os.File
	reader        *bufio.Reader
	complaints    bytes.Buffer
	processExited chan struct{}
}

// exits STATUS ARG... runs pmemwal, and checks its exit status.
func (s *session) exits(args []string) {
	status := 0
	err := s.Exec("pmemwal", args[1:]...)
	if exit := new(exec.ExitError); errors.As(err, &exit) {
		status, err = exit.ExitCode(), nil
	}
	s.Check(err)
	s.checkStatus(args[0], status)
}

func (s *session) checkStatus(want string, got int) {
	if strconv.Itoa(got) != want {
		s.Fatalf("exit status %d, want %s", got, want)
	}
}

// start open|closed|full ARG... starts pmemwal between two pipes. The first argument is the
// state of the output's.
func (s *session) start(args []string) {
	output, theirs, err := os.Pipe()
	s.Check(err)
	defer theirs.Close()
	s.Check(output.SetReadDeadline(time.Now().Add(patience)))
	switch args[0] {
	case "closed":
		s.Check(output.Close())
	case "full":
		for raw, _ := theirs.SyscallConn(); err == nil; {
			s.Check(raw.Control(func(fd uintptr) { _, err = unix.Write(int(fd), make([]byte, 4096)) }))
		}
	}
	process, exited := exec.Command("pmemwal", args[1:]...), make(chan struct{})
	s.complaints.Reset()
	process.Dir, process.Stdout, process.Stderr = s.MkAbs("."), theirs, &s.complaints
	process.Env = []string{"GORACE=" + s.Getenv("GORACE"), "GOCOVERDIR=" + s.Getenv("GOCOVERDIR")}
	s.input, err = process.StdinPipe()
	s.Check(err)
	s.Check(process.Start())
	go func() {
		_ = process.Wait() // ends reads the status
		close(exited)
	}()
	s.Defer(func() {
		_ = process.Process.Kill()
		<-exited
		_ = output.Close()
	})
	s.process, s.processExited, s.output, s.reader = process, exited, output, bufio.NewReader(output)
}

// feed TEXT writes to the process's input, with \n for a newline.
func (s *session) feed(args []string) {
	_, err := io.WriteString(s.input, strings.ReplaceAll(args[0], `\n`, "\n"))
	s.Check(err)
}

// expect LINE reads a line of the process's output.
func (s *session) expect(args []string) {
	line, err := s.reader.ReadString('\n')
	s.Check(err)
	if line != args[0]+"\n" {
		s.Fatalf("read %q", line)
	}
}

// until PATTERN reads the process's output, up to a line that matches.
func (s *session) until(args []string) {
	for pattern := regexp.MustCompile("(?m)" + args[0]); ; {
		line, err := s.reader.ReadString('\n')
		s.Check(err)
		if s.Logf("%s", line); pattern.MatchString(line) {
			return
		}
	}
}

// hangup stdin|stdout closes the script's end of a pipe.
func (s *session) hangup(args []string) {
	s.Check(map[string]io.Closer{"stdin": s.input, "stdout": s.output}[args[0]].Close())
}

// signal INT|TERM signals the process.
func (s *session) signal(args []string) {
	s.Check(s.process.Process.Signal(unix.SignalNum("SIG" + args[0])))
}

// ends STATUS [-stalled] waits for the process, and sets stdout and stderr. With -stalled it
// reads no output.
func (s *session) ends(args []string) {
	if len(args) == 1 {
		if _, err := io.Copy(s.Stdout(), s.reader); !errors.Is(err, os.ErrClosed) {
			s.Check(err)
		}
	}
	select {
	case <-s.processExited:
	case <-time.After(patience):
		s.Fatalf("pmemwal did not end")
	}
	_, _ = s.complaints.WriteTo(s.Stderr())
	s.checkStatus(args[0], s.process.ProcessState.ExitCode())
}

// insist presses Ctrl-C until that kills the process.
func (s *session) insist([]string) {
	s.await("the process's end", func() bool { return s.process.Process.Signal(os.Interrupt) != nil })
	<-s.processExited
	if state := s.process.ProcessState.String(); state != "signal: interrupt" {
		s.Fatalf("pmemwal ended with %s", state)
	}
}

// eventually PATTERN PROGRAM ARG... runs a program until its output matches.
func (s *session) eventually(args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	s.await(args[0], func() bool {
		return s.Exec(args[1], args[2:]...) == nil && pattern.MatchString(s.ReadFile("stdout"))
	})
}

func (s *session) await(what string, happened func() bool) {
	for deadline := time.Now().Add(patience); !happened(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("gave up waiting for %s", what)
		}
	}
}

// lines FILE COUNT writes "line 1." and so on.
func (s *session) lines(args []string) {
	count, err := strconv.Atoi(args[1])
	s.Check(err)
	var text []byte
	for i := range count {
		text = fmt.Appendf(text, "line %d.\n", i+1)
	}
	s.Check(os.WriteFile(s.MkAbs(args[0]), text, 0o600))
}

// spoil DIR TEXT damages the record that holds TEXT.
func (s *session) spoil(args []string) {
	paths, err := filepath.Glob(filepath.Join(s.MkAbs(args[0]), "*.wal"))
	s.Check(err)
	for _, path := range paths {
		content := []byte(s.ReadFile(path))
		if at := bytes.Index(content, []byte(args[1])); at >= 0 {
			content[at] ^= 1
			s.Check(os.WriteFile(path, content, 0o600))
			return
		}
	}
	s.Fatalf("no segment holds %q", args[1])
}

// clean DIR checks that the log's last writer closed it.
func (s *session) clean(args []string) {
	log, err := wal.Open(s.MkAbs(args[0]), &wal.Options{MustExist: true})
	s.Check(err)
	s.Check(log.Close())
	if !log.Recovery().Clean {
		s.Fatalf("%s was not closed", args[0])
	}
}

// json KEY=VALUE... checks that stdout is one object, with these members.
func (s *session) json(args []string) {
	var object map[string]json.RawMessage
	s.Check(json.Unmarshal([]byte(s.ReadFile("stdout")), &object))
	for _, member := range args {
		if key, want, _ := strings.Cut(member, "="); string(object[key]) != want {
			s.Fatalf("%s is %s, want %s", key, object[key], want)
		}
	}
}

// streams DIR NAME... makes a set whose streams each hold records 2 and 3, and a vote.
func (s *session) streams(args []string) {
	set, err := streams.Open(s.MkAbs(args[0]), nil)
	s.Check(err)
	var b streams.Batch
	for _, name := range args[1:] {
		b.Append(name, []byte(name+" 1"), []byte(name+" 2"), []byte(name+" 3"))
		b.TruncateFront(name, 2)
		b.SetMeta(name, "vote", []byte{1})
	}
	s.Check(errors.Join(set.Commit(&b), set.Close()))
}
