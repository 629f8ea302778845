package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/spf13/pflag"

	"github.com/pmemkit/pmem/walfile"
)

const usage = `Usage: pgreceivewal -D DIR [OPTION]...

Streams a PostgreSQL server's WAL into DIR, as pg_receivewal --synchronous does.
The PG* variables, ~/.pgpass and service files apply.

`

type config struct {
	dir            string
	server         *pgconn.Config
	slot           string
	end            pglogrepl.LSN // 0 is none
	statusInterval time.Duration // 0 is none
	method         walfile.Method
	noLoop         bool
	verbose        bool
}

var (
	slotSyntax = regexp.MustCompile(`^[a-z0-9_]{0,63}$`)
	lsnSyntax  = regexp.MustCompile(`^[[:xdigit:]]{1,8}/[[:xdigit:]]{1,8}$`)
	// lastValueEmpty matches whole settings, quoted or not, and then a keyword with no value.
	lastValueEmpty = regexp.MustCompile(`^\s*(\w+\s*=\s*('(\\.|[^'\\])*'\s*|(\\.|[^'\s\\])(\\.|[^\s\\])*\s+))*\w+\s*=\s*$`)
	// uriCredentials matches a URI as far as its host. A question mark in there starts no query.
	uriCredentials = regexp.MustCompile(`^\w+://[^@/]*@`)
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
	end := flags.StringP("endpos", "E", "", "exit once this `LSN` is received")
	interval := flags.StringP("status-interval", "s", "10", "`seconds` between idle status updates; 0 is none")
	flags.BoolVarP(&cfg.noLoop, "no-loop", "n", false, "exit when the connection is lost")
	flags.Var(&cfg.method, "method", fmt.Sprint("sync method: auto, or one of ", walfile.Methods()))
	flags.BoolVarP(&cfg.verbose, "verbose", "v", false, "log each connection, segment and timeline")
	flags.Bool("synchronous", false, "accepted, and always so")
	flags.BoolP("no-password", "w", false, "accepted: there is never a prompt")
	wantsHelp := flags.BoolP("help", "?", false, "show this help")
	if err := flags.Parse(args); err != nil {
		return cfg, err
	}
	seconds, intervalErr := strconv.ParseUint(*interval, 10, 31)
	switch {
	case *wantsHelp:
		_, _ = io.WriteString(help, usage+flags.FlagUsages())
		return cfg, pflag.ErrHelp
	case flags.NArg() > 0:
		return cfg, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case cfg.dir == "":
		return cfg, errors.New("--directory is missing")
	case !slotSyntax.MatchString(cfg.slot):
		return cfg, fmt.Errorf("--slot %q is not up to 63 lower-case letters, digits and underscores", cfg.slot)
	case intervalErr != nil:
		return cfg, fmt.Errorf("--status-interval %q is not a whole number of seconds", *interval)
	}
	cfg.statusInterval = time.Duration(seconds) * time.Second
	if flags.Changed("endpos") {
		if cfg.end, _ = pglogrepl.ParseLSN(*end); cfg.end == 0 || !lsnSyntax.MatchString(*end) {
			return cfg, fmt.Errorf("--endpos %q is not a position such as 0/3000000", *end)
		}
	}
	cfg.server, err = parseServer(*dbname, map[string]string{"host": *host, "port": *port, "user": *user})
	return cfg, err
}

// parseServer lets the flags override the connection string, and that the environment.
func parseServer(dbname string, overrides map[string]string) (*pgconn.Config, error) {
	// No database is used, and this is the name that a password file has for replication.
	overrides["dbname"] = "replication"
	extend := withKeyword
	if strings.HasPrefix(dbname, "postgres://") || strings.HasPrefix(dbname, "postgresql://") {
		extend = withParameter
	} else if !strings.Contains(dbname, "=") {
		dbname = "" // just a database's name
	}
	for key, value := range overrides {
		if value != "" {
			dbname = extend(dbname, key, value)
		}
	}
	server, err := pgconn.ParseConfig(dbname)
	if err != nil {
		return nil, err
	}
	if server.ValidateConnect != nil { // the driver checks with SQL, which a replication connection refuses
		return nil, errors.New(`target_session_attrs can only be "any"; name just the server that is meant`)
	}
	server.RuntimeParams["replication"] = "true"
	// The same name as pg_receivewal's, so that synchronous_standby_names need not change.
	server.RuntimeParams["application_name"] = cmp.Or(server.RuntimeParams["application_name"], "pg_receivewal")
	return server, nil
}

// withKeyword adds a setting to a keyword/value string, in which the last one wins.
func withKeyword(settings, key, value string) string {
	if lastValueEmpty.MatchString(settings) {
		settings += "''" // or else what follows would be its value
	}
	return fmt.Sprintf("%s %s='%s'", settings, key, strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(value))
}

// withParameter adds a setting to a URI, in which the last one wins.
func withParameter(uri, key, value string) string {
	switch _, query, found := strings.Cut(uriCredentials.ReplaceAllString(uri, ""), "?"); {
	case !found:
		uri += "?"
	case query != "" && !strings.HasSuffix(query, "&"):
		uri += "&"
	}
	return uri + key + "=" + strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
}
