//go:build linux

package harness

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
)

const workerVariable = "PMEMKIT_BENCH_WORKER"

// Handler is the state of a worker process. Its requests, R, travel as JSON.
type Handler[R any] interface {
	Handle(R) (Sample, error)
	Close() error
}

// WorkerKind starts worker processes. They keep contenders' heaps and CPU time
// apart, and can differ in what is fixed for a process: see Process.
type WorkerKind[R any] struct{ name string }

// Process says how a worker is built and started.
type Process struct {
	// Libpmem builds it with -tags libpmem, from the working directory's module.
	Libpmem bool
	// ForcePmem sets PMEM_IS_PMEM_FORCE=1.
	ForcePmem bool
	// CPUOff names the features of the CPU that GODEBUG hides from it.
	CPUOff []string
}

type reply struct {
	Sample Sample
	Error  string
}

var workerKinds = map[string]func(*json.Decoder, *json.Encoder) error{}

// RegisterWorker adds a kind of worker. Call it to initialize a package variable.
func RegisterWorker[R any](name string, newHandler func() Handler[R]) WorkerKind[R] {
	workerKinds[name] = func(in *json.Decoder, out *json.Encoder) (err error) {
		handler := newHandler()
		defer func() { err = errors.Join(err, handler.Close()) }()
		for {
			var request R
			if err := in.Decode(&request); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			sample, err := handler.Handle(request)
			answer := reply{Sample: sample}
			if err != nil {
				answer = reply{Error: err.Error()}
			}
			if err := out.Encode(answer); err != nil {
				return err
			}
		}
	}
	return WorkerKind[R]{name}
}

func serveWorker(kind string) error {
	serve, ok := workerKinds[kind]
	if !ok {
		return fmt.Errorf("%s names no worker: %q", workerVariable, kind)
	}
	return serve(json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout))
}

// Worker is a running worker process.
type Worker[R any] struct {
	// Stop closes the handler and waits for the process. The suite's end does so too.
	Stop func() error
	in   *json.Encoder
	out  *json.Decoder
}

// Start starts a worker. It must print nothing to standard output.
func (k WorkerKind[R]) Start(r *Run, p Process) (*Worker[R], error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self)
	if p.Libpmem {
		cmd = exec.Command("go", "run", "-tags=libpmem", "github.com/pmemkit/pmem/bench")
	}
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "PMEM_IS_PMEM_FORCE=") })
	cmd.Env = append(cmd.Env, workerVariable+"="+k.name)
	if p.ForcePmem {
		cmd.Env = append(cmd.Env, "PMEM_IS_PMEM_FORCE=1")
	}
	if len(p.CPUOff) > 0 {
		cmd.Env = append(cmd.Env, "GODEBUG=cpu."+strings.Join(p.CPUOff, "=off,cpu.")+"=off")
	}
	cmd.Stderr = os.Stderr
	// Ctrl-C reaches only the parent, which then stops its workers in order.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	in, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	stop := sync.OnceValue(func() error { return errors.Join(in.Close(), cmd.Wait()) })
	r.Cleanup(stop)
	return &Worker[R]{stop, json.NewEncoder(in), json.NewDecoder(out)}, nil
}

// Call has the worker handle a request, and waits for its answer.
func (w *Worker[R]) Call(request R) (Sample, error) {
	if err := w.in.Encode(request); err != nil {
		return nil, fmt.Errorf("worker is gone: %w", err)
	}
	var answer reply
	if err := w.out.Decode(&answer); err != nil {
		return nil, fmt.Errorf("worker gave no answer: %w", err)
	}
	if answer.Error != "" {
		return nil, errors.New(answer.Error)
	}
	return answer.Sample, nil
}
