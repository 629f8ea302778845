package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// systemRoots is the sslrootcert that stands for the system's authorities.
const systemRoots = "system"

var tlsVersions = map[string]uint16{
	"tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13,
}

// configureTLS replaces the driver's checks of a server's certificate with those of libpq.
func configureTLS(server *pgconn.Config, c conninfo, hosts []host) error {
	oldest, oldestErr := c.tlsVersion("ssl_min_protocol_version", "TLSv1.2")
	newest, newestErr := c.tlsVersion("ssl_max_protocol_version", "TLSv1.3")
	switch err := errors.Join(oldestErr, newestErr); {
	case err != nil:
		return err
	case oldest > newest:
		return errors.New("ssl_min_protocol_version is above ssl_max_protocol_version")
	case c["sslnegotiation"] == "direct" && (c["sslmode"] == "disable" || c["sslmode"] == "allow"):
		return errors.New("sslnegotiation=direct needs sslmode=require or stronger")
	}
	configs := tlsConfigs(server)
	if len(configs) == 0 {
		return nil
	}
	if err := c.checkTLSFiles(); err != nil {
		return err
	}
	for i, h := range slices.DeleteFunc(slices.Clone(hosts), host.isSocket) {
		if c.verifiesName() && h.name == "" {
			return errors.New("sslmode=verify-full needs host beside hostaddr, to check the certificate's name")
		}
		config := configs[i]
		config.MinVersion, config.MaxVersion, config.ServerName = oldest, newest, ""
		if strings.HasPrefix(cmp.Or(c["sslsni"], "1"), "1") {
			config.ServerName = h.name
		}
		config.InsecureSkipVerify, config.VerifyPeerCertificate = true, nil
		config.VerifyConnection = func(state tls.ConnectionState) error { return c.verifyServer(state, h.name) }
	}
	return nil
}

// tlsConfigs returns one for each host that is not a socket, unless TLS is off.
func tlsConfigs(server *pgconn.Config) []*tls.Config {
	configs := []*tls.Config{server.TLSConfig}
	for _, fallback := range server.Fallbacks {
		configs = append(configs, fallback.TLSConfig)
	}
	return slices.DeleteFunc(configs, func(config *tls.Config) bool { return config == nil })
}

// refusePlainAfterRejection keeps sslmode=prefer from giving a password to a server whose certificate it has just
// rejected. It is for a copy of the settings that makes one connection.
func refusePlainAfterRejection(server *pgconn.Config) {
	rejected := false
	for _, config := range tlsConfigs(server) {
		verify := config.VerifyConnection
		config.VerifyConnection = func(state tls.ConnectionState) error {
			err := verify(state)
			rejected = rejected || err != nil
			return err
		}
	}
	next := server.AfterNetConnect
	server.AfterNetConnect = func(ctx context.Context, attempt *pgconn.Config, conn net.Conn) (net.Conn, error) {
		_, encrypted := conn.(*tls.Conn)
		if rejected && !encrypted && conn.RemoteAddr().Network() == "tcp" {
			return conn, errors.New("plain text is not tried after a certificate has been rejected")
		}
		if next == nil {
			return conn, nil
		}
		return next(ctx, attempt, conn)
	}
}

func (c conninfo) tlsVersion(key, otherwise string) (uint16, error) {
	version, ok := tlsVersions[strings.ToLower(cmp.Or(c[key], otherwise))]
	if !ok {
		return 0, fmt.Errorf("%s can only be TLSv1, TLSv1.1, TLSv1.2 or TLSv1.3%s", key, variableNote(key))
	}
	return version, nil
}

func (c conninfo) verifiesName() bool {
	return c["sslmode"] == "verify-full" || c["sslrootcert"] == systemRoots
}

func (c conninfo) verifiesChain() bool { return c.verifiesName() || c["sslrootcert"] != "" }

func (c conninfo) checksRevocation() bool { return c["sslcrl"] != "" || c["sslcrldir"] != "" }

// checkTLSFiles finds mistakes at the start.
func (c conninfo) checkTLSFiles() error {
	switch {
	case c.verifiesChain():
	case c["sslmode"] == "verify-ca": // the system's authorities vouch for anybody's server
		return errors.New("sslmode=verify-ca needs sslrootcert, or ~/.postgresql/root.crt")
	case c.checksRevocation():
		return errors.New("sslcrl and sslcrldir (PGSSLCRL, PGSSLCRLDIR) need sslrootcert, or ~/.postgresql/root.crt")
	}
	warnIfShared("sslkey", c["sslkey"], 0o037)
	_, err := readRevocations(c["sslcrl"], c["sslcrldir"])
	return err
}

// verifyServer reads its files each time, so that a reconnection sees new ones.
func (c conninfo) verifyServer(state tls.ConnectionState, name string) error {
	if c["sslnegotiation"] == "direct" && state.NegotiatedProtocol != "postgresql" {
		return errors.New("sslnegotiation=direct: the server did not agree to PostgreSQL's protocol")
	}
	if !c.verifiesChain() {
		return nil
	}
	options, err := c.authorities()
	if err != nil {
		return err
	}
	for _, certificate := range state.PeerCertificates[1:] {
		options.Intermediates.AddCert(certificate)
	}
	chains, err := state.PeerCertificates[0].Verify(options)
	if err == nil && c.verifiesName() {
		err = verifyName(*state.PeerCertificates[0], name)
	}
	if err != nil || !c.checksRevocation() {
		return err
	}
	lists, err := readRevocations(c["sslcrl"], c["sslcrldir"])
	if err != nil {
		return err
	}
	for _, chain := range chains {
		if err = lists.check(chain); err == nil {
			break
		}
	}
	return err
}

func (c conninfo) authorities() (x509.VerifyOptions, error) {
	options, path := x509.VerifyOptions{Intermediates: x509.NewCertPool()}, c["sslrootcert"]
	if path == "" || path == systemRoots {
		return options, nil
	}
	blocks, err := readPEM(path, "CERTIFICATE")
	if err != nil {
		return options, fmt.Errorf("sslrootcert: %w", err)
	}
	options.Roots = x509.NewCertPool()
	for _, block := range blocks {
		switch certificate, err := x509.ParseCertificate(block); {
		case err != nil: // one odd entry does not spoil a bundle
		case c.checksRevocation() && !bytes.Equal(certificate.RawIssuer, certificate.RawSubject):
			options.Intermediates.AddCert(certificate) // its own issuer may have revoked it
		default:
			options.Roots.AddCert(certificate)
		}
	}
	return options, nil
}

// verifyName falls back on the common name, which is all that many servers' certificates have.
func verifyName(certificate x509.Certificate, name string) error {
	if len(certificate.DNSNames)+len(certificate.IPAddresses) == 0 {
		certificate.DNSNames = []string{certificate.Subject.CommonName}
		if ip := net.ParseIP(certificate.Subject.CommonName); ip != nil {
			certificate.IPAddresses = []net.IP{ip}
		}
	}
	return certificate.VerifyHostname(name)
}

// readPEM returns a file's blocks of one kind, and fails if there are none.
func readPEM(path, kind string) (blocks [][]byte, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == kind {
			blocks = append(blocks, block.Bytes)
		}
	}
	if len(blocks) == 0 {
		return nil, fmt.Errorf("%q has no %s in PEM form", path, kind)
	}
	return blocks, nil
}
