//go:build linux

package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

const (
	// receiverVar turns this test binary into the receiver.
	receiverVar = "PGRECEIVEWAL_TEST_MAIN"
	superuser   = "tester"
	// patience bounds every wait. Only a failing test uses it up.
	patience = 30 * time.Second
)

// templates holds one fresh data directory for each segment size, for servers to copy.
var templates struct {
	sync.Mutex
	dir string
}

func TestMain(m *testing.M) {
	if os.Getenv(receiverVar) != "" {
		main()
	}
	dir, err := os.MkdirTemp("", "pgreceivewal-")
	for _, setting := range os.Environ() {
		if name, _, _ := strings.Cut(setting, "="); strings.HasPrefix(name, "PG") {
			err = errors.Join(err, os.Unsetenv(name))
		}
	}
	// A client that is given no host finds an empty directory, and never this machine's own server.
	if err = errors.Join(err, os.Setenv("PGHOST", dir), os.Unsetenv("PMEM_IS_PMEM_FORCE")); err != nil {
		panic(err)
	}
	templates.dir = dir
	defer os.RemoveAll(dir)
	m.Run()
}

// postgresBin is the directory of PostgreSQL's programs, or "".
var postgresBin = sync.OnceValue(func() string {
	var dirs []string
	if path, err := exec.LookPath("postgres"); err == nil {
		path, _ = filepath.EvalSymlinks(path)
		dirs = append(dirs, filepath.Dir(path))
	}
	if dir, err := exec.Command("pg_config", "--bindir").Output(); err == nil {
		dirs = append(dirs, strings.TrimSpace(string(dir)))
	}
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	slices.Reverse(debian)
	needed := []string{"postgres", "initdb", "psql", "pgbench", "pg_basebackup", "pg_receivewal", "pg_waldump"}
	for _, dir := range append(dirs, debian...) {
		if !slices.ContainsFunc(needed, func(name string) bool {
			_, err := exec.LookPath(filepath.Join(dir, name))
			return err != nil
		}) {
			return dir
		}
	}
	return ""
})

func postgresCommand(t testing.TB, program string, args ...string) *exec.Cmd {
	t.Helper()
	if postgresBin() == "" {
		testenv.SkipOutsideCI(t, errors.New("PostgreSQL's programs are missing; ci/install provides them"))
	}
	cmd := exec.Command(filepath.Join(postgresBin(), program), args...)
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	return cmd
}

// owner is who servers run as: nil for ourselves, but PostgreSQL refuses root.
var owner = sync.OnceValue(func() *syscall.Credential {
	if os.Geteuid() != 0 {
		return nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		panic(err)
	}
	uid, _ := strconv.ParseUint(nobody.Uid, 10, 32)
	gid, _ := strconv.ParseUint(nobody.Gid, 10, 32)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
})

func asOwner(cmd *exec.Cmd) *exec.Cmd {
	// After SIGQUIT, unlike SIGKILL, a server takes its children and its shared memory with it.
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: owner(), Pdeathsig: syscall.SIGQUIT}
	return cmd
}

func giveToOwner(t testing.TB, root string) {
	t.Helper()
	if owner() != nil {
		require.NoError(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			return cmp.Or(err, os.Lchown(path, int(owner().Uid), int(owner().Gid)))
		}))
	}
}

// privateDir makes a directory for a server alone. That of t.TempDir is closed to other users.
func privateDir(t testing.TB, parent string) string {
	t.Helper()
	dir, err := os.MkdirTemp(parent, "pgreceivewal-")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	giveToOwner(t, dir)
	return dir
}

// eventually polls in the caller's goroutine, so that done may fail the test.
func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

// process is a program that ends with its test at the latest, or with the test binary.
type process struct {
	t    testing.TB
	cmd  *exec.Cmd
	done chan struct{}

	mu      sync.Mutex
	printed bytes.Buffer
}

func startProcess(t testing.TB, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{t: t, cmd: cmd, done: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = p, p
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL})
	started := make(chan error)
	go func() {
		defer close(p.done)
		// Pdeathsig comes when the thread that started the process ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		if started <- err; err == nil {
			_ = cmd.Wait() // ProcessState has the outcome
		}
	}()
	require.NoError(t, <-started)
	t.Cleanup(func() {
		p.stop(cmd.SysProcAttr.Pdeathsig)
		if output := p.output(); t.Failed() && output != "" {
			t.Logf("%s:\n%s", cmd, output[max(0, len(output)-3000):])
		}
		require.NotContains(t, p.output(), "DATA RACE")
	})
	return p
}

func (p *process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.printed.Write(b)
}

// output returns standard output and standard error so far.
func (p *process) output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.printed.String()
}

func (p *process) exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// wait returns the exit status, which is -1 after death by a signal.
func (p *process) wait() int {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		_ = p.cmd.Process.Kill()
		p.t.Fatalf("%s did not exit", p.cmd)
	}
	return p.cmd.ProcessState.ExitCode()
}

// succeed waits for exit status 0, and returns the output.
func (p *process) succeed() string {
	p.t.Helper()
	require.Zero(p.t, p.wait(), "exit status of %s", p.cmd)
	return p.output()
}

// stop sends a signal, and returns the exit status.
func (p *process) stop(signal syscall.Signal) int {
	p.t.Helper()
	_ = p.cmd.Process.Signal(signal) // it may have ended already
	return p.wait()
}

// await waits for a condition, and fails at once if the process ends first.
func (p *process) await(what string, done func() bool) {
	p.t.Helper()
	eventually(p.t, what, func() bool {
		exited, ok := p.exited(), done()
		require.True(p.t, ok || !exited, "%s exited before %s", p.cmd, what)
		return ok
	})
}

func (p *process) awaitOutput(text string) {
	p.t.Helper()
	p.await("it printed "+text, func() bool { return strings.Contains(p.output(), text) })
}

// startReceiver runs pgreceivewal as a process. Each of env is "NAME=value".
func startReceiver(t testing.TB, env []string, args ...string) *process {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.Command(self, args...)
	// The race detector otherwise sleeps for a second at exit.
	cmd.Env = slices.Concat(os.Environ(), []string{receiverVar + "=1", "GORACE=atexit_sleep_ms=0"}, env)
	return startProcess(t, cmd)
}

type postgresOptions struct {
	segmentMB  int      // 0 is 1
	parent     string   // holds the data directory, and is open to owner; "" is os.TempDir
	settings   []string // "name=value"; these override quickSettings
	ownCluster bool     // servers of one segment size otherwise share a system identifier
}

var quickSettings = []string{
	"fsync=off", "autovacuum=off", "shared_buffers=16MB", "max_connections=40",
	"dynamic_shared_memory_type=mmap", // in the data directory, so that a kill leaks none
}

// postgres is a scratch server, on a Unix socket in a private directory.
type postgres struct {
	*process
	t        testing.TB
	data     string
	socket   string // the directory
	port     string
	settings []string
}

func startPostgres(t testing.TB, opts postgresOptions) *postgres {
	t.Helper()
	pg := newPostgres(t, opts)
	pg.start()
	return pg
}

// newPostgres makes a server's files, and does not start it.
func newPostgres(t testing.TB, opts postgresOptions) *postgres {
	t.Helper()
	pg, segmentMB := emptyPostgres(t, opts), cmp.Or(opts.segmentMB, 1)
	if opts.ownCluster {
		initdb(t, pg.data, segmentMB)
		return pg
	}
	require.NoError(t, os.CopyFS(pg.data, os.DirFS(template(t, segmentMB))))
	giveToOwner(t, pg.data)
	return pg
}

func emptyPostgres(t testing.TB, opts postgresOptions) *postgres {
	t.Helper()
	return &postgres{t: t, data: privateDir(t, opts.parent), socket: privateDir(t, ""), port: "5432", settings: opts.settings}
}

func template(t testing.TB, segmentMB int) string {
	t.Helper()
	templates.Lock()
	defer templates.Unlock()
	dir := filepath.Join(templates.dir, strconv.Itoa(segmentMB))
	if _, err := os.Stat(dir); err != nil {
		giveToOwner(t, templates.dir)
		initdb(t, dir, segmentMB)
	}
	return dir
}

func initdb(t testing.TB, dir string, segmentMB int) {
	t.Helper()
	startProcess(t, asOwner(postgresCommand(t, "initdb", "-D", dir, "-U", superuser, "--no-sync", "--no-locale",
		"--auth-local=trust", "--auth-host=reject", "--wal-segsize", strconv.Itoa(segmentMB)))).succeed()
}

// start starts the server, or starts it again, and waits until it takes connections.
func (pg *postgres) start() {
	pg.t.Helper()
	args := []string{"-D", pg.data, "-k", pg.socket, "-p", pg.port, "-c", "listen_addresses="}
	for _, setting := range slices.Concat(quickSettings, pg.settings) {
		args = append(args, "-c", setting)
	}
	pg.process = startProcess(pg.t, asOwner(postgresCommand(pg.t, "postgres", args...)))
	pg.awaitOutput("database system is ready to accept")
}

// crash sends SIGKILL to the server and to each of its children.
func (pg *postgres) crash() {
	pg.t.Helper()
	require.NoError(pg.t, pg.cmd.Process.Signal(syscall.SIGSTOP)) // so that it neither starts nor reaps any
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range stats {
		stat, _ := os.ReadFile(path)
		var pid, parent int
		var state string
		_, _ = fmt.Sscan(string(stat), &pid)
		_, _ = fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent)
		if parent == pg.cmd.Process.Pid {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
	pg.stop(syscall.SIGKILL)

	// The seventh line names System V memory, which would outlast the test.
	lock, err := os.ReadFile(filepath.Join(pg.data, "postmaster.pid"))
	require.NoError(pg.t, err)
	var key, id int
	_, err = fmt.Sscan(strings.Split(string(lock), "\n")[6], &key, &id)
	require.NoError(pg.t, err)
	_, err = unix.SysvShmCtl(id, unix.IPC_RMID, nil)
	require.NoError(pg.t, err)
}

// env points any client at the server.
func (pg *postgres) env() []string {
	return []string{"PGHOST=" + pg.socket, "PGPORT=" + pg.port, "PGUSER=" + superuser, "PGDATABASE=postgres"}
}

// command returns one of PostgreSQL's programs, pointed at the server.
func (pg *postgres) command(program string, args ...string) *exec.Cmd {
	pg.t.Helper()
	cmd := postgresCommand(pg.t, program, args...)
	cmd.Env = append(cmd.Env, pg.env()...)
	return cmd
}

// background starts one of PostgreSQL's programs.
func (pg *postgres) background(program string, args ...string) *process {
	pg.t.Helper()
	return startProcess(pg.t, pg.command(program, args...))
}

// run returns the output of one of PostgreSQL's programs, which must succeed.
func (pg *postgres) run(program string, args ...string) string {
	pg.t.Helper()
	return pg.background(program, args...).succeed()
}

// receiver starts pgreceivewal, pointed at the server.
func (pg *postgres) receiver(env []string, args ...string) *process {
	pg.t.Helper()
	return startReceiver(pg.t, append(pg.env(), env...), args...)
}

// connect opens a connection, which the caller closes.
func (pg *postgres) connect(ctx context.Context) *pgconn.PgConn {
	pg.t.Helper()
	conn, err := pgconn.Connect(ctx, fmt.Sprintf("host='%s' port=%s user=%s dbname=postgres", pg.socket, pg.port, superuser))
	require.NoError(pg.t, err)
	return conn
}

// sql runs statements one by one, and returns the last one's rows as psql -At prints them.
func (pg *postgres) sql(statements ...string) string {
	pg.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn := pg.connect(ctx)
	defer conn.Close(ctx)
	var lines []string
	for _, statement := range statements {
		results, err := conn.Exec(ctx, statement).ReadAll()
		require.NoError(pg.t, err, statement)
		lines = nil
		for _, row := range results[len(results)-1].Rows {
			lines = append(lines, string(bytes.Join(row, []byte("|"))))
		}
	}
	return strings.Join(lines, "\n")
}

// awaitSync waits until standby is the server's one standby, and synchronous. The server needs
// synchronous_standby_names, and its commits wait until then.
func (pg *postgres) awaitSync(standby *process) {
	pg.t.Helper()
	standby.await("it is the synchronous standby", func() bool {
		return pg.sql("SELECT state, sync_state FROM pg_stat_replication") == "streaming|sync"
	})
}

// awaitNoStandby waits until the server has noticed that its standbys are gone.
func (pg *postgres) awaitNoStandby() {
	pg.t.Helper()
	pg.await("no standby is left", func() bool { return pg.sql("SELECT pid FROM pg_stat_replication") == "" })
}
