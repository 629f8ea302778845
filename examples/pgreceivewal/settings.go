package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

var (
	// lastValueEmpty matches whole settings, quoted or not, and then a keyword with no value.
	lastValueEmpty = regexp.MustCompile(`^\s*(\w+\s*=\s*('(\\.|[^'\\])*'\s*|(\\.|[^'\s\\])(\\.|[^\s\\])*\s+))*\w+\s*=\s*$`)
	// uriCredentials matches a URI as far as its host. A question mark in there starts no query.
	uriCredentials = regexp.MustCompile(`^\w+://[^@/]*@`)
)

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
	if failure := new(pgconn.ParseConfigError); errors.As(err, &failure) {
		failure.ConnString = "the connection settings" // the driver does not find every password in them
	}
	if err == nil {
		err = takeClientSettings(server)
	}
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

// takeClientSettings deals with libpq's keywords that the driver would pass on to the server.
func takeClientSettings(server *pgconn.Config) (err error) {
	take := func(key, otherwise string) string {
		defer delete(server.RuntimeParams, key)
		return cmp.Or(server.RuntimeParams[key], otherwise)
	}
	number := func(key, otherwise string) time.Duration {
		n, failure := strconv.ParseUint(take(key, otherwise), 10, 31)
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
	take("sslcompression", "") // which no server still allows
	if take("gssencmode", "") == "require" {
		return errors.New("gssencmode=require is not supported")
	}
	dial := server.DialFunc
	server.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if tcp, ok := conn.(*net.TCPConn); ok && err == nil {
			if err := errors.Join(tcp.SetKeepAliveConfig(keepalive), setUserTimeout(tcp, unacknowledged)); err != nil {
				return nil, errors.Join(err, conn.Close())
			}
		}
		return conn, err
	}
	return err
}
