package main

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgpassfile"
	"github.com/jackc/pgx/v5/pgconn"
)

// host is one of the servers to try.
type host struct {
	name    string // for its certificate and its password
	address string // to dial: hostaddr, or else the name; "" is the default socket
	port    string
}

func parseHosts(c conninfo) ([]host, error) {
	names, addresses, ports := strings.Split(c["host"], ","), strings.Split(c["hostaddr"], ","), strings.Split(c["port"], ",")
	hosts := make([]host, max(len(names), len(addresses)))
	if c["host"] != "" && c["hostaddr"] != "" && len(names) != len(addresses) {
		return nil, fmt.Errorf("host has %d entries, and hostaddr %d", len(names), len(addresses))
	}
	if len(ports) > 1 && len(ports) != len(hosts) {
		return nil, fmt.Errorf("port has %d entries, for %d hosts", len(ports), len(hosts))
	}
	for i := range hosts {
		name, address := names[i%len(names)], addresses[i%len(addresses)]
		if _, err := netip.ParseAddr(address); address != "" && err != nil {
			return nil, fmt.Errorf("hostaddr %q is not an IP address%s", address, variableNote("hostaddr"))
		}
		hosts[i] = host{name, cmp.Or(address, name), cmp.Or(ports[i%len(ports)], "5432")}
	}
	if c["load_balance_hosts"] == "random" {
		rand.Shuffle(len(hosts), func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
	}
	return hosts, nil
}

func (h host) isSocket() bool { return h.address == "" || h.address[0] == '/' }

func (h host) password(file *pgpassfile.Passfile, server *pgconn.Config) string {
	password := file.FindPassword(cmp.Or(h.name, h.address, "localhost"), h.port, server.Database, server.User)
	if password == "" && h.isSocket() {
		return file.FindPassword("localhost", h.port, server.Database, server.User)
	}
	return password
}

// warnIfShared names a secret that others can read. libpq would not use it, but that hides it from
// nobody, and would stop a receiver that is running with it.
func warnIfShared(what, path string, access fs.FileMode) {
	if info, err := os.Stat(path); err == nil && info.Mode().Perm()&access != 0 {
		fmt.Fprintf(os.Stderr, "pgreceivewal: %s %q has group or world access; chmod it to 0600\n", what, path)
	}
}

// usePasswordFile gives each host its own password. Connections are made one at a time.
func usePasswordFile(server *pgconn.Config, path string, hosts []host) {
	warnIfShared("password file", path, 0o077)
	file, err := pgpassfile.ReadPassfile(path)
	if err != nil {
		return // as in libpq, the server may need none
	}
	var password string
	resolved, lookup, dial := map[string][]string{}, server.LookupFunc, server.DialFunc
	server.LookupFunc = func(ctx context.Context, name string) (addresses []string, err error) {
		resolved[name], err = lookup(ctx, name)
		return resolved[name], err
	}
	server.DialFunc = func(ctx context.Context, network, dialed string) (net.Conn, error) {
		password = ""
		if i := slices.IndexFunc(hosts, func(h host) bool { return h.isAt(dialed, resolved[h.address]) }); i >= 0 {
			password = hosts[i].password(file, server)
		} else if i := slices.IndexFunc(hosts, func(h host) bool { return h.address == "" }); i >= 0 {
			password = hosts[i].password(file, server) // only the driver knows where the default socket is
		}
		return dial(ctx, network, dialed)
	}
	server.AfterNetConnect = func(_ context.Context, attempt *pgconn.Config, conn net.Conn) (net.Conn, error) {
		attempt.Password = password
		return conn, nil
	}
}

func (h host) isAt(dialed string, resolved []string) bool {
	port, _ := strconv.ParseUint(h.port, 10, 16) // the driver has checked it
	return slices.ContainsFunc(append([]string{h.address}, resolved...), func(address string) bool {
		_, full := pgconn.NetworkAddress(address, uint16(port))
		return full == dialed
	})
}
