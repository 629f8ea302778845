package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

const (
	// argsEnv makes the test binary the queue, and holds its arguments, a line each.
	argsEnv = "QUEUE_TEST_ARGS"
	maxSize = 4096
	// nearlyFull leaves no room for another message.
	nearlyFull = maxSize - 80
)

func TestMain(m *testing.M) {
	if args := os.Getenv(argsEnv); args != "" {
		os.Args = append(os.Args[:1], strings.Split(args, "\n")...)
		main()
		return
	}
	os.Exit(m.Run())
}

// history checks what successive processes print about one queue.
type history struct {
	t         *testing.T
	dir       string
	queued    map[int]string
	delivered []string // message i is at i-1
	repeats   int
	stored    int // the consumer's place, as inspect last found it
}

func newHistory(t *testing.T) *history {
	return &history{t: t, dir: testenv.MemDir(t), queued: map[int]string{}}
}

type process struct {
	*history
	cmd           *exec.Cmd
	stdout        *bufio.Reader
	stderr        bytes.Buffer
	lastDelivered int
}

func (h *history) start(flags ...string) *process {
	args := append(flags, "-max-size="+strconv.Itoa(maxSize), "-work=20us", h.dir)
	p := &process{history: h, cmd: testenv.Command(h.t, h.t.Name(), argsEnv+"="+strings.Join(args, "\n"))}
	p.cmd.Stderr = &p.stderr
	pipe, err := p.cmd.StdoutPipe()
	require.NoError(h.t, err)
	p.stdout = bufio.NewReader(pipe)
	require.NoError(h.t, p.cmd.Start())
	watchdog := time.AfterFunc(20*time.Second, func() { _ = p.cmd.Process.Kill() })
	h.t.Cleanup(func() { watchdog.Stop() })
	return p
}

// readLine checks the next line, and returns false if there is none.
func (p *process) readLine() bool {
	line, err := p.stdout.ReadString('\n')
	if err != nil {
		return false
	}
	var event, message string
	var index int
	_, err = fmt.Sscanf(line, "%s %d %q", &event, &index, &message)
	require.NoError(p.t, err, line)
	if event == "queued" {
		require.NotContains(p.t, p.queued, index, "an index was acknowledged twice")
		p.queued[index] = message
		return true
	}
	require.Equal(p.t, "delivered", event)
	if p.lastDelivered != 0 {
		require.Equal(p.t, p.lastDelivered+1, index, "out of order")
	} else {
		require.Equal(p.t, max(p.stored, 1), index, "the consumer did not resume at its place")
	}
	p.lastDelivered = index
	if index <= len(p.delivered) {
		require.Equal(p.t, p.delivered[index-1], message)
		p.repeats++
		return true
	}
	require.Equal(p.t, len(p.delivered)+1, index, "a message was skipped")
	p.delivered = append(p.delivered, message)
	return true
}

func (p *process) readUntilDelivered(count int) {
	for len(p.delivered) < count {
		if !p.readLine() {
			exit := p.cmd.Wait()
			require.FailNow(p.t, "the queue hung or ended early", "%v: %s", exit, &p.stderr)
		}
	}
}

// stop sends a signal, checks the remaining lines and returns how the process ended.
func (p *process) stop(signal os.Signal) error {
	require.NoError(p.t, p.cmd.Process.Signal(signal))
	for more := true; more; {
		more = p.readLine()
	}
	exit := p.cmd.Wait()
	require.NotContains(p.t, p.stderr.String(), "queue:")
	require.NotContains(p.t, p.stderr.String(), "DATA RACE")
	return exit
}

// inspect leaves recovery to the next process.
func (h *history) inspect() (wal.Stats, wal.Recovery) {
	log, err := wal.Open(h.dir, &wal.Options{ReadOnly: true, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(h.t, err)
	defer log.Close()
	stats := log.Stats()
	for _, consumer := range stats.Consumers {
		h.stored = int(consumer.Next)
	}
	return stats, log.Recovery()
}

func TestKilledQueueDeliversEverythingInOrder(t *testing.T) {
	h := newHistory(t)
	random := rand.New(rand.NewPCG(1, 2))
	var fullest int64
	for round := range 20 {
		p := h.start()
		if round%4 != 3 { // the others die while starting or recovering
			p.readUntilDelivered(len(h.delivered) + 1 + random.IntN(100))
		}
		time.Sleep(time.Duration(random.Int64N(int64(8 * time.Millisecond))))
		require.Error(t, p.stop(os.Kill))
		stats, _ := h.inspect()
		fullest = max(fullest, stats.LiveBytes)
	}
	assert.LessOrEqual(t, fullest, int64(maxSize))
	assert.Greater(t, fullest, int64(nearlyFull), "the cap was never reached")

	stats, _ := h.inspect()
	p := h.start("-producers=0")
	p.readUntilDelivered(int(stats.Next - 1))
	require.Error(t, p.stop(os.Kill))

	require.Greater(t, len(h.queued), 4*maxSize/64, "the queue hardly turned over")
	for index, message := range h.queued {
		require.LessOrEqual(t, index, len(h.delivered), "an acknowledged message was lost")
		require.Equal(t, message, h.delivered[index-1])
	}
	t.Logf("%d acknowledged, %d delivered, %d repeats", len(h.queued), len(h.delivered), h.repeats)
}

func TestInterruptClosesAndRepeatsNothing(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("os.Interrupt cannot be sent on Windows")
	}
	h := newHistory(t)
	for range 2 {
		p := h.start()
		p.readUntilDelivered(len(h.delivered) + 40)
		require.NoError(t, p.stop(os.Interrupt))
		stats, recovery := h.inspect()
		assert.True(t, recovery.Clean)
		assert.EqualValues(t, len(h.delivered)+1, stats.First)
	}
	assert.Zero(t, h.repeats)
}

func TestServesStats(t *testing.T) {
	p := newHistory(t).start("-listen=127.0.0.1:0")
	var url string
	_, err := fmt.Fscanf(p.stdout, "stats %s\n", &url)
	require.NoError(t, err)
	require.True(t, strings.HasPrefix(url, "http://127.0.0.1:"), url)
	p.readUntilDelivered(10)

	response, err := http.Get(url)
	require.NoError(t, err)
	defer response.Body.Close()
	var vars struct{ Queue struct{ Next, LiveBytes int } }
	require.NoError(t, json.NewDecoder(response.Body).Decode(&vars))
	assert.Greater(t, vars.Queue.Next, 10)
	assert.LessOrEqual(t, vars.Queue.LiveBytes, maxSize)
	require.Error(t, p.stop(os.Kill))
}

func TestCapBelowOneMessageFails(t *testing.T) {
	err := run(t.Context(), config{dir: testenv.MemDir(t), producers: 2, maxSize: 40})
	assert.ErrorIs(t, err, wal.ErrTooLarge)
}
