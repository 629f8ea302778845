package main

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/jackc/pgservicefile"
)

// conninfo holds connection settings by libpq's keywords. The driver reads the same sources, but
// skips some variables and does not tell what it found.
type conninfo map[string]string

var (
	keywordPair = regexp.MustCompile(`(?s)^([^=\s]+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?:\\.?|[^'\s\\])(?:\\.?|[^\s\\])*)|$)\s*`)
	escaped     = regexp.MustCompile(`(?s)\\(.?)`)
	// uriParts captures the user, password, hosts and query.
	uriParts = regexp.MustCompile(`(?s)^postgres(?:ql)?://(?:([^:@/]*)(?::([^@/]*))?@)?([^/?]*)[^?]*\??(.*)$`)
	uriHost  = regexp.MustCompile(`^(?:\[([^\]]+)\]|([^:\[]*))(?::(.*))?$`)

	// errSyntax quotes nothing, since any part may be a password.
	errSyntax = errors.New("cannot parse the connection string: it is neither keyword=value pairs nor a URI")
)

// parseConninfo reads a URI or keyword=value pairs. Anything else is just a database's name.
func parseConninfo(text string) (conninfo, error) {
	c := conninfo{}
	if parts := uriParts.FindStringSubmatch(text); parts != nil {
		return c, c.setFromURI(parts[1], parts[2], parts[3], parts[4])
	}
	if !strings.Contains(text, "=") {
		return c, nil
	}
	for text = strings.TrimLeft(text, " \t\n\v\f\r"); text != ""; {
		pair := keywordPair.FindStringSubmatch(text)
		if pair == nil {
			return nil, errSyntax
		}
		c.set(pair[1], escaped.ReplaceAllString(pair[2]+pair[3], "$1"))
		text = text[len(pair[0]):]
	}
	return c, nil
}

func (c conninfo) setFromURI(user, password, addresses, query string) (err error) {
	decode := func(text string) string {
		text, failure := url.PathUnescape(strings.Trim(text, " "))
		if failure != nil {
			err = errSyntax
		}
		return text
	}
	var hosts, ports []string
	for address := range strings.SplitSeq(addresses, ",") {
		parts := uriHost.FindStringSubmatch(address)
		if parts == nil {
			return errSyntax
		}
		hosts, ports = append(hosts, decode(parts[1]+parts[2])), append(ports, decode(parts[3]))
	}
	c["user"], c["password"] = decode(user), decode(password)
	c["host"], c["port"] = strings.Join(hosts, ","), strings.Join(ports, ",")
	for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' }) {
		key, value, found := strings.Cut(pair, "=")
		if !found {
			return errSyntax
		}
		if key, value = decode(key), decode(value); key == "ssl" && value == "true" { // JDBC's spelling
			key, value = "sslmode", "require"
		}
		c.set(key, value)
	}
	return err
}

func (c conninfo) set(key, value string) {
	switch {
	case key != "requiressl":
		c[key] = value
	case strings.HasPrefix(value, "1"):
		c["sslmode"] = "require"
	default:
		c["sslmode"] = "prefer"
	}
}

// fill gives a keyword a value unless it has one. As for pg_receivewal, an empty one is none.
func (c conninfo) fill(key, value string) {
	if c[key] == "" {
		c[key] = value
	}
	if c[key] == "" {
		delete(c, key)
	}
}

// complete adds what is missing from the service file, then the environment, then the home directory.
func (c conninfo) complete() error {
	if err := c.fillFromService(); err != nil {
		return err
	}
	for key, keyword := range keywords {
		c.fill(key, os.Getenv(keyword.variable))
	}
	if strings.HasPrefix(os.Getenv("PGREQUIRESSL"), "1") {
		c.fill("sslmode", "require")
	}
	if c["sslrootcert"] != "" { // whoever cannot show a certificate could as well say that it has no TLS
		c.fill("sslmode", "require")
	}
	c.fill("passfile", homeFile(".pgpass"))
	c.fill("sslrootcert", homeFile(".postgresql/root.crt"))
	if key := homeFile(".postgresql/postgresql.key"); key != "" || c["sslkey"] != "" {
		if c.fill("sslcert", homeFile(".postgresql/postgresql.crt")); c["sslcert"] != "" {
			c.fill("sslkey", key)
		}
	}
	if root := c["sslrootcert"]; root != "" && root != systemRoots && c["sslcrldir"] == "" {
		c.fill("sslcrl", homeFile(".postgresql/root.crl"))
	}
	return nil
}

func (c conninfo) fillFromService() error {
	c.fill("service", os.Getenv("PGSERVICE"))
	if c["service"] == "" {
		return nil
	}
	c.fill("servicefile", os.Getenv("PGSERVICEFILE"))
	c.fill("servicefile", homeFile(".pg_service.conf"))
	paths := []string{c["servicefile"]}
	if dir := os.Getenv("PGSYSCONFDIR"); dir != "" {
		paths = append(paths, filepath.Join(dir, "pg_service.conf"))
	}
	for _, path := range paths {
		if path == "" {
			continue
		}
		file, err := pgservicefile.ReadServicefile(path)
		if err != nil {
			return fmt.Errorf("service file %q: %w", path, err)
		}
		if service, err := file.GetService(c["service"]); err == nil {
			c["servicefile"] = path // the driver looks too
			for key, value := range service.Settings {
				c.fill(key, value)
			}
			return nil
		}
	}
	return fmt.Errorf("service %q is in no service file", c["service"])
}

// homeFile returns the path of a file in the home directory, or "" if there is none.
func homeFile(name string) string {
	home := os.Getenv("HOME")
	if home == "" { // as in many a daemon
		account, err := user.Current()
		if err != nil {
			return ""
		}
		home = account.HomeDir
	}
	path := filepath.Join(home, name)
	if _, err := os.Stat(path); err != nil {
		return ""
	}
	return path
}

// quote writes the settings as keyword=value pairs.
func (c conninfo) quote() string {
	var text strings.Builder
	for key, value := range c {
		fmt.Fprintf(&text, "%s='%s' ", key, strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(value))
	}
	return text.String()
}
