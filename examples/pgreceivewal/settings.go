package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

type keyword struct {
	variable string
	only     []string // the values that we can honour; nil is any
}

var (
	unsupported = []string{}
	keywordName = regexp.MustCompile(`^[^=\s]+$`) // a URI can spell others, which quote would turn into two
)

// keywords has all of libpq's, up to PostgreSQL 18, but options and application_name. Those two
// go to the server, as does any word that is not here; it refuses one that it does not know.
var keywords = map[string]keyword{
	// The driver deals with these.
	"port":                 {variable: "PGPORT"},
	"user":                 {variable: "PGUSER"},
	"connect_timeout":      {variable: "PGCONNECT_TIMEOUT"},
	"channel_binding":      {variable: "PGCHANNELBINDING"},
	"require_auth":         {variable: "PGREQUIREAUTH"},
	"min_protocol_version": {variable: "PGMINPROTOCOLVERSION"},
	"max_protocol_version": {variable: "PGMAXPROTOCOLVERSION"},
	"sslcert":              {variable: "PGSSLCERT"},
	"sslcertmode":          {variable: "PGSSLCERTMODE"},
	"sslpassword":          {},

	// We deal with these, in whole or in part.
	"service":                  {},
	"host":                     {variable: "PGHOST"},
	"hostaddr":                 {variable: "PGHOSTADDR"},
	"load_balance_hosts":       {"PGLOADBALANCEHOSTS", []string{"disable", "random"}},
	"password":                 {variable: "PGPASSWORD"},
	"passfile":                 {variable: "PGPASSFILE"},
	"requirepeer":              {variable: "PGREQUIREPEER"},
	"keepalives":               {},
	"keepalives_count":         {},
	"keepalives_idle":          {},
	"keepalives_interval":      {},
	"tcp_user_timeout":         {},
	"sslmode":                  {variable: "PGSSLMODE"},
	"sslnegotiation":           {"PGSSLNEGOTIATION", []string{"postgres", "direct"}},
	"sslkey":                   {variable: "PGSSLKEY"},
	"sslrootcert":              {variable: "PGSSLROOTCERT"},
	"sslcrl":                   {variable: "PGSSLCRL"},
	"sslcrldir":                {variable: "PGSSLCRLDIR"},
	"sslsni":                   {variable: "PGSSLSNI"},
	"ssl_min_protocol_version": {variable: "PGSSLMINPROTOCOLVERSION"},
	"ssl_max_protocol_version": {variable: "PGSSLMAXPROTOCOLVERSION"},

	// As pg_receivewal does, we set these ourselves.
	"dbname":                    {},
	"replication":               {},
	"fallback_application_name": {},

	// These change nothing: no server still compresses, WAL has no encoding, and we never use GSSAPI.
	"client_encoding": {},
	"sslcompression":  {},
	"krbsrvname":      {},
	"gsslib":          {},
	"gssdelegation":   {},

	"gssencmode": {"PGGSSENCMODE", []string{"disable", "prefer"}},
	// The driver would check this with SQL, which a replication connection refuses.
	"target_session_attrs": {"PGTARGETSESSIONATTRS", []string{"any"}},
	"requiressl":           {only: unsupported}, // in a service file; elsewhere it has become sslmode
	"sslkeylogfile":        {only: unsupported},
	"scram_client_key":     {only: unsupported},
	"scram_server_key":     {only: unsupported},
	"oauth_issuer":         {only: unsupported},
	"oauth_client_id":      {only: unsupported},
	"oauth_client_secret":  {only: unsupported},
	"oauth_scope":          {only: unsupported},
}

// parseServer lets the flags override the connection string, that the service file, and that the environment.
func parseServer(dbname string, flags conninfo) (*pgconn.Config, error) {
	c, err := parseConninfo(dbname)
	if err != nil {
		return nil, err
	}
	for key, value := range flags {
		c[key] = cmp.Or(value, c[key])
	}
	maps.DeleteFunc(c, func(_, value string) bool { return value == "" })
	if err := c.complete(); err != nil {
		return nil, err
	}
	if err := c.refuseUnsupported(); err != nil {
		return nil, err
	}
	hosts, err := parseHosts(c)
	if err != nil {
		return nil, err
	}
	server, err := driverConfig(c, hosts)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(configureTLS(server, c, hosts), configureSocket(server, c)); err != nil {
		return nil, err
	}
	if server.Password == "" {
		usePasswordFile(server, c["passfile"], hosts)
	}
	return server, nil
}

func (c conninfo) refuseUnsupported() error {
	for _, key := range slices.Sorted(maps.Keys(c)) {
		switch only := keywords[key].only; {
		case !keywordName.MatchString(key):
			return errSyntax
		case only == nil || slices.Contains(only, c[key]):
		case len(only) == 0:
			return fmt.Errorf("%s is not supported", key)
		default:
			return fmt.Errorf("%s can only be %s%s", key, strings.Join(only, " or "), variableNote(key))
		}
	}
	return nil
}

// variableNote reminds the user that a setting may have come from the environment.
func variableNote(key string) string {
	if variable := keywords[key].variable; variable != "" {
		return " (" + variable + " sets it too)"
	}
	return ""
}

func driverConfig(c conninfo, hosts []host) (*pgconn.Config, error) {
	var addresses, ports []string
	for _, h := range hosts {
		addresses, ports = append(addresses, h.address), append(ports, h.port)
	}
	given := maps.Clone(c)
	given["host"], given["port"] = strings.Join(addresses, ","), strings.Join(ports, ",")
	given["passfile"] = "" // it would send one host's password to all
	server, err := pgconn.ParseConfig(given.quote())
	if failure := new(pgconn.ParseConfigError); errors.As(err, &failure) {
		failure.ConnString = "the connection settings" // the driver does not find every password in them
	}
	if err != nil {
		return nil, err
	}
	server.Database = "replication" // none is used, and this is its name in a password file
	params := server.RuntimeParams
	maps.DeleteFunc(params, func(key, _ string) bool { _, known := keywords[key]; return known })
	params["replication"] = "true"
	// The same name as pg_receivewal's, so that synchronous_standby_names need not change.
	params["application_name"] = cmp.Or(params["application_name"], "pg_receivewal")
	return server, nil
}

// configureSocket applies the settings that concern a socket, before anything is sent over it.
func configureSocket(server *pgconn.Config, c conninfo) (err error) {
	number := func(key, otherwise string) time.Duration {
		n, failure := strconv.ParseUint(cmp.Or(c[key], otherwise), 10, 31)
		if failure != nil {
			err = fmt.Errorf("%s is not a whole number", key)
		}
		return time.Duration(n)
	}
	keepalive := net.KeepAliveConfig{
		Enable: number("keepalives", "1") != 0, Count: int(number("keepalives_count", "0")),
		Idle: number("keepalives_idle", "0") * time.Second, Interval: number("keepalives_interval", "0") * time.Second,
	}
	// Keepalives do not notice a server that vanishes while a status update is on its way.
	unacknowledged := number("tcp_user_timeout", "60000") * time.Millisecond
	dial := server.DialFunc
	server.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		switch conn := conn.(type) {
		case *net.TCPConn:
			err = errors.Join(conn.SetKeepAliveConfig(keepalive), setUserTimeout(conn, unacknowledged))
		case *net.UnixConn:
			if name := c["requirepeer"]; name != "" {
				err = requirePeer(conn, name)
			}
		}
		if err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		return conn, nil
	}
	return err
}
