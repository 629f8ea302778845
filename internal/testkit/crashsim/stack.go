package crashsim

import (
	"fmt"
	"iter"
	"path"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
)

const module = "github.com/pmemkit/pmem"

// Stack is the innermost calls of a goroutine.
type Stack [48]uintptr

// Here returns the stack of its caller. In an Interceptor that shows who made the call.
func Here() (s Stack) {
	runtime.Callers(2, s[:])
	return s
}

// Frames yields the calls, from the innermost.
func (s Stack) Frames() iter.Seq[runtime.Frame] {
	return func(yield func(runtime.Frame) bool) {
		depth := slices.Index(s[:], 0)
		if depth < 0 {
			depth = len(s)
		}
		frames := runtime.CallersFrames(s[:depth])
		for more := depth > 0; more; {
			var frame runtime.Frame
			if frame, more = frames.Next(); !yield(frame) {
				return
			}
		}
	}
}

// Site returns the file:line of the innermost call from outside this module's library packages and
// the standard library. A goroutine of the library's own has none, and its site is empty.
func (s Stack) Site() string {
	for frame := range s.Frames() {
		if !inLibrary(frame) && !inStandardLibrary(frame.File) {
			return fmt.Sprintf("%s:%d", frame.File, frame.Line)
		}
	}
	return ""
}

// sources is where the binary says that its code came from. With -trimpath, standard is empty.
var sources = sync.OnceValue(func() (dirs struct{ library, standard, mainModule string }) {
	_, file, _, _ := runtime.Caller(0)
	dirs.library = strings.TrimSuffix(path.Dir(file), "internal/testkit/crashsim")
	gosched := reflect.ValueOf(runtime.Gosched).Pointer()
	file, _ = runtime.FuncForPC(gosched).FileLine(gosched)
	dirs.standard = strings.TrimSuffix(path.Dir(file), "runtime")
	if info, ok := debug.ReadBuildInfo(); ok {
		dirs.mainModule = info.Main.Path
	}
	return dirs
})

// inLibrary goes by the file, since an inlined closure is named after its caller. But a nested
// module's files may be elsewhere.
func inLibrary(frame runtime.Frame) bool {
	name, ok := strings.CutPrefix(frame.File, sources().library)
	if !ok {
		name, ok = strings.CutPrefix(frame.Function, module+"/")
	}
	top, _, _ := strings.Cut(name, "/")
	return ok && !strings.HasSuffix(frame.File, "_test.go") && !strings.Contains(name, "/testdata/") &&
		!slices.Contains([]string{"examples", "cmd", "bench"}, top)
}

func inStandardLibrary(file string) bool {
	dirs := sources()
	if dirs.standard != "" {
		return strings.HasPrefix(file, dirs.standard)
	}
	top, _, _ := strings.Cut(file, "/")
	return !strings.Contains(top, ".") && !strings.HasPrefix(file, dirs.mainModule+"/")
}
