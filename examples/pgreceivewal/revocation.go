package main

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"
)

var (
	// hashedName is what openssl rehash calls a revocation list.
	hashedName = regexp.MustCompile(`^[[:xdigit:]]{8}\.r\d+$`)
	// deltaList marks a list that has only the changes since another.
	deltaList = asn1.ObjectIdentifier{2, 5, 29, 27}
)

// revocations uses the deprecated parser, since the newer one refuses the version 1 lists that
// openssl ca writes unless it is told to number them.
type revocations []*pkix.CertificateList //nolint:staticcheck // see above

func readRevocations(file, dir string) (lists revocations, err error) {
	if file != "" {
		if err := lists.read(file); err != nil {
			return nil, fmt.Errorf("sslcrl: %w%s", err, variableNote("sslcrl"))
		}
	}
	if dir == "" {
		return lists, nil
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if err == nil && hashedName.MatchString(entry.Name()) {
			err = lists.read(filepath.Join(dir, entry.Name()))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("sslcrldir: %w%s", err, variableNote("sslcrldir"))
	}
	return lists, nil
}

func (r *revocations) read(path string) error {
	blocks, err := readPEM(path, "X509 CRL")
	for _, block := range blocks {
		list, err := x509.ParseDERCRL(block) //nolint:staticcheck // see revocations
		if err != nil {
			return fmt.Errorf("%q: %w", path, err)
		}
		*r = append(*r, list)
	}
	return err
}

// check wants a current list from the issuer of each certificate of a chain, as libpq does.
func (r revocations) check(chain []*x509.Certificate) error {
	now := time.Now()
	for i, certificate := range chain {
		issuer, covered := chain[min(i+1, len(chain)-1)], false
		for _, signed := range r {
			if issuer.CheckCRLSignature(signed) != nil { //nolint:staticcheck // see revocations
				continue
			}
			list := signed.TBSCertList
			for _, entry := range list.RevokedCertificates {
				if entry.SerialNumber.Cmp(certificate.SerialNumber) == 0 {
					return fmt.Errorf("the certificate of %q is revoked", certificate.Subject)
				}
			}
			current := !now.Before(list.ThisUpdate) && (list.NextUpdate.IsZero() || now.Before(list.NextUpdate))
			whole := !slices.ContainsFunc(list.Extensions, func(e pkix.Extension) bool { return e.Id.Equal(deltaList) })
			covered = covered || current && whole
		}
		if !covered {
			return fmt.Errorf("sslcrl and sslcrldir have no current revocation list from %q", issuer.Subject)
		}
	}
	return nil
}
