package main

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/spf13/pflag"

	"github.com/pmemkit/pmem/walfile"
)

const usage = `Usage: pgreceivewal -D DIR [OPTION]...
       pgreceivewal -S SLOT --create-slot|--drop-slot [OPTION]...

Streams a PostgreSQL server's WAL into DIR, as pg_receivewal --synchronous does.
The PG* variables, ~/.pgpass and service files apply.

`

// version has the form of pg_receivewal's, with the newest release that this stands in for.
// Barman passes over a program that is older than its server.
const version = "pg_receivewal (PostgreSQL) 18.0 (compatible; this is pmemkit's pgreceivewal)\n"

type config struct {
	dir            string
	server         *pgconn.Config
	slot           string
	end            pglogrepl.LSN // 0 is none
	statusInterval time.Duration // 0 is none
	method         walfile.Method
	gzipLevel      int // 0 is no compression
	createSlot     bool
	dropSlot       bool
	ifNotExists    bool
	noSync         bool
	noLoop         bool
	verbose        bool
}

var (
	slotSyntax = regexp.MustCompile(`^[a-z0-9_]{0,63}$`)
	lsnSyntax  = regexp.MustCompile(`^[[:xdigit:]]{1,8}/[[:xdigit:]]{1,8}$`)
)

func parseConfig(args []string, help io.Writer) (cfg config, err error) {
	flags := pflag.NewFlagSet("pgreceivewal", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.SortFlags = false
	flags.StringVarP(&cfg.dir, "directory", "D", "", "receive WAL into this `directory`")
	dbname := flags.StringP("dbname", "d", "", "connection `string` or URI")
	host := flags.StringP("host", "h", "", "server's `host`, or its socket's directory")
	port := flags.StringP("port", "p", "", "server's `port`")
	user := flags.StringP("username", "U", "", "connect as this `user`")
	flags.StringVarP(&cfg.slot, "slot", "S", "", "replication `slot`, which is created if need be")
	flags.BoolVar(&cfg.createSlot, "create-slot", false, "create the slot, and exit")
	flags.BoolVar(&cfg.ifNotExists, "if-not-exists", false, "let --create-slot succeed if the slot exists")
	flags.BoolVar(&cfg.dropSlot, "drop-slot", false, "drop the slot, and exit")
	compression := flags.StringP("compress", "Z", "none", "compression `method`: gzip, gzip:LEVEL, just a level, or none")
	end := flags.StringP("endpos", "E", "", "exit once this `LSN` is received")
	interval := flags.StringP("status-interval", "s", "10", "`seconds` between idle status updates; 0 is none")
	flags.BoolVarP(&cfg.noLoop, "no-loop", "n", false, "exit when the connection is lost")
	flags.Var(&cfg.method, "method", fmt.Sprint("sync method: auto, or one of ", walfile.Methods()))
	flags.BoolVarP(&cfg.verbose, "verbose", "v", false, "log each connection, segment and timeline")
	synchronous := flags.Bool("synchronous", false, "sync WAL as it arrives, which is the default")
	flags.BoolVar(&cfg.noSync, "no-sync", false, "sync only for a whole segment or a due status update")
	prompt := flags.BoolP("password", "W", false, "ask for the password, once")
	flags.BoolFuncP("no-password", "w", "do not ask for it, which is the default", func(string) error { *prompt = false; return nil })
	wantsVersion := flags.BoolP("version", "V", false, "show the version")
	wantsHelp := flags.BoolP("help", "?", false, "show this help")
	if err := flags.Parse(args); err != nil {
		return cfg, err
	}
	seconds, intervalErr := strconv.ParseUint(*interval, 10, 31)
	switch {
	case *wantsHelp:
		_, _ = io.WriteString(help, usage+flags.FlagUsages())
		return cfg, pflag.ErrHelp
	case *wantsVersion:
		_, _ = io.WriteString(help, version)
		return cfg, pflag.ErrHelp
	case flags.NArg() > 0:
		return cfg, errors.New("unexpected argument; the directory follows -D, and a connection string -d") // it may hold a password
	case cfg.createSlot && cfg.dropSlot:
		return cfg, errors.New("--create-slot and --drop-slot exclude each other")
	case *synchronous && cfg.noSync:
		return cfg, errors.New("--synchronous and --no-sync exclude each other")
	case (cfg.createSlot || cfg.dropSlot) && cfg.slot == "":
		return cfg, errors.New("--slot is missing")
	case !cfg.createSlot && !cfg.dropSlot && cfg.dir == "":
		return cfg, errors.New("--directory is missing")
	case !slotSyntax.MatchString(cfg.slot):
		return cfg, fmt.Errorf("--slot %q is not up to 63 lower-case letters, digits and underscores", cfg.slot)
	case intervalErr != nil:
		return cfg, fmt.Errorf("--status-interval %q is not a whole number of seconds", *interval)
	}
	cfg.statusInterval = time.Duration(seconds) * time.Second
	if cfg.gzipLevel, err = parseCompression(*compression); err != nil {
		return cfg, fmt.Errorf("--compress: %w", err)
	}
	if cfg.gzipLevel != 0 && cfg.method != walfile.Auto && cfg.method != walfile.Fsync && cfg.method != walfile.Fdatasync {
		return cfg, fmt.Errorf("--method %s cannot write compressed files, which are synced with fsync", cfg.method)
	}
	if cfg.noSync && cfg.method == walfile.Auto {
		cfg.method = walfile.Fdatasync // the others that auto picks sync every write
	}
	if flags.Changed("endpos") {
		if cfg.end, _ = pglogrepl.ParseLSN(*end); cfg.end == 0 || !lsnSyntax.MatchString(*end) {
			return cfg, fmt.Errorf("--endpos %q is not a position such as 0/3000000", *end)
		}
	}
	var password string
	if *prompt {
		if password, err = askPassword(); err != nil {
			return cfg, err
		}
	}
	cfg.server, err = parseServer(*dbname, map[string]string{"host": *host, "port": *port, "user": *user, "password": password})
	return cfg, err
}
