//go:build linux

package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/binary"
	"encoding/pem"
	"fmt"
	"time"
)

// identity is a certificate and its key.
type identity struct {
	*x509.Certificate
	key *ecdsa.PrivateKey
}

// issue signs a certificate, which for a nil issuer signs itself. Like those that PostgreSQL's
// manual has you make, it has only a common name.
func issue(issuer *identity, name string, authority bool) *identity {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	// A UTF8String in lower case is the form that OpenSSL hashes.
	subject := pkix.RDNSequence{{{Type: asn1.ObjectIdentifier{2, 5, 4, 3}, Value: asn1.RawValue{Tag: asn1.TagUTF8String, Bytes: []byte(name)}}}}
	template := &x509.Certificate{
		RawSubject: must(asn1.Marshal(subject)), IsCA: authority, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	if issuer == nil {
		issuer = &identity{template, key}
	}
	der := must(x509.CreateCertificate(rand.Reader, template, issuer.Certificate, key.Public(), issuer.key))
	return &identity{must(x509.ParseCertificate(der)), key}
}

func encodePEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func (i *identity) pem() string { return encodePEM("CERTIFICATE", i.Raw) }

func (i *identity) keyPEM() string {
	return encodePEM("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(i.key)))
}

// revoke returns a revocation list that ends after so long. Version 1 is what openssl ca writes.
func (i *identity) revoke(version int, lasts time.Duration, revoked ...*identity) string {
	algorithm := pkix.AlgorithmIdentifier{Algorithm: asn1.ObjectIdentifier{1, 2, 840, 10045, 4, 3, 2}} // ECDSA with SHA-256
	began := time.Now().Add(-time.Hour).UTC()
	list := struct {
		Version     int `asn1:"optional,default:0"`
		Algorithm   pkix.AlgorithmIdentifier
		Issuer      asn1.RawValue
		Began, Ends time.Time
		Revoked     []pkix.RevokedCertificate `asn1:"optional"`
	}{version - 1, algorithm, asn1.RawValue{FullBytes: i.RawSubject}, began, time.Now().Add(lasts).UTC(), nil}
	for _, r := range revoked {
		list.Revoked = append(list.Revoked, pkix.RevokedCertificate{SerialNumber: r.SerialNumber, RevocationTime: began})
	}
	body := must(asn1.Marshal(list))
	digest := sha256.Sum256(body)
	signature := must(ecdsa.SignASN1(rand.Reader, i.key, digest[:]))
	return encodePEM("X509 CRL", must(asn1.Marshal(struct {
		Body      asn1.RawValue
		Algorithm pkix.AlgorithmIdentifier
		Signature asn1.BitString
	}{asn1.RawValue{FullBytes: body}, algorithm, asn1.BitString{Bytes: signature, BitLength: 8 * len(signature)}})))
}

// listName is the name that OpenSSL looks for in a directory of revocation lists.
func (i *identity) listName() string {
	sum := sha1.Sum(i.RawSubject[2:]) // without the outer tag and length
	return fmt.Sprintf("%08x.r0", binary.LittleEndian.Uint32(sum[:]))
}
