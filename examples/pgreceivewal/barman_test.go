//go:build linux

package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

var withBarman = flag.Bool("barman", false, "run TestBarman, which needs Barman")

func TestBarman(t *testing.T) {
	if !*withBarman {
		t.Skip("ci/barman runs this, with -barman")
	}
	pg, home, bin := startPostgres(t, postgresOptions{}), t.TempDir(), t.TempDir()
	startProcess(t, exec.Command("go", "build", "-o", bin, ".")).succeed()
	require.NoError(t, os.Symlink("pgreceivewal", filepath.Join(bin, "pg_receivewal")))
	write(t, home, "barman.conf", fmt.Appendf(nil, `[barman]
barman_user = %[1]s
barman_home = %[2]s
log_file = %[2]s/log
[main]
description = a scratch server
conninfo = %[3]s dbname=postgres
streaming_conninfo = %[3]s
%[4]s`, must(user.Current()).Username, home, fmt.Sprintf("host=%s port=%s user=%s", pg.socket, pg.port, superuser),
		strings.ReplaceAll(readmeBlock(t, "path_prefix"), "/opt/pgreceivewal", bin)))
	barman := func(args ...string) *process {
		cmd := exec.Command("barman", append([]string{"--config", filepath.Join(home, "barman.conf")}, args...)...)
		cmd.Env = append(os.Environ(), "PATH="+postgresBin()+":"+os.Getenv("PATH"))
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM} // which it passes on to the receiver
		return startProcess(t, cmd)
	}
	streaming := filepath.Join(home, "main", "streaming")
	archive := func(receiver *process) {
		pg.finishSegment(receiver, streaming)
		pg.awaitFlushed(receiver, pg.emit(1)) // Barman leaves the newest file where it is
		barman("archive-wal", "main").succeed()
	}

	receiver := barman("receive-wal", "main")
	pg.awaitFlushed(receiver, pg.emit(1))
	require.Equal(t, "barman|t", pg.sql("SELECT slot_name, active FROM pg_replication_slots"))
	require.FileExists(t, filepath.Join(streaming, pg.currentSegment()+partialSuffix))
	receiver.await("our program has prepared a segment", func() bool { return exists(streaming, spareName) })
	pg.sql("CREATE TABLE rows AS SELECT 'before' AS written")
	archive(receiver)
	barman("backup", "main", "--immediate-checkpoint", "--wait").succeed()

	// The second run is a synchronous standby, and has to go on from what the first left.
	barman("receive-wal", "main", "--stop").succeed()
	receiver.succeed()
	pg.awaitNoStandby()
	pg.sql("INSERT INTO rows VALUES ('while away')", "ALTER SYSTEM SET synchronous_standby_names = barman_receive_wal", "SELECT pg_reload_conf()")
	pg.emit(2 * mib)
	receiver = barman("receive-wal", "main")
	pg.awaitSync(receiver)
	pg.sql("INSERT INTO rows VALUES ('after')")
	archive(receiver)
	barman("check", "main").succeed()
	pg.crash()

	restored := emptyPostgres(t, postgresOptions{settings: []string{"hot_standby=off"}})
	barman("recover", "main", "latest", restored.data).succeed()
	giveToOwner(t, restored.data)
	restored.start()
	require.Equal(t, "after\nbefore\nwhile away", restored.sql("SELECT written FROM rows ORDER BY 1"))
}
