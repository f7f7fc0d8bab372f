package doctor

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"time"

	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

// CheckIdentity loads a key file as a node would. The identity is nil if there is none to be had.
func CheckIdentity(path string) (*proto.Identity, Finding) {
	info, missing := os.Stat(path)
	identity, err := node.LoadIdentity(path)
	switch {
	case err != nil && (missing != nil || errors.As(err, new(*fs.PathError))):
		return nil, Finding{checkIdentity, Fail, err.Error(), "run as the node's user, or give a --data-dir or --identity that this user can write"}
	case err != nil:
		cause, fix := splitAdvice(err)
		return nil, Finding{checkIdentity, Fail, cause, fix}
	case missing != nil:
		return identity, Finding{Check: checkIdentity, Verdict: Pass, Detail: fmt.Sprintf("%s, newly made in %s", identity.DID(), path)}
	case runtime.GOOS != "windows" && info.Mode().Perm()&0o077 != 0:
		return identity, Finding{checkIdentity, Warn, fmt.Sprintf("other users can read the key of %s", identity.DID()), "chmod 600 " + path}
	}
	return identity, Finding{Check: checkIdentity, Verdict: Pass, Detail: fmt.Sprintf("%s, in %s", identity.DID(), path)}
}

// checkCertificates reports whether a node could start with these files.
func (e *exam) checkCertificates() bool {
	if path := e.Caller.CAFile; path != "" {
		if text, err := os.ReadFile(path); err != nil || !x509.NewCertPool().AppendCertsFromPEM(text) {
			e.advise(checkCertificate, Fail, path+" cannot be read as PEM certificates",
				"point --tls-ca or NODE_EXTRA_CA_CERTS at a file that starts -----BEGIN CERTIFICATE-----")
			return false
		}
	}
	if e.Caller.CertFile == "" && e.Caller.KeyFile == "" {
		return true
	}
	pair, err := tls.LoadX509KeyPair(e.Caller.CertFile, e.Caller.KeyFile)
	if err != nil {
		e.advise(checkCertificate, Fail, "it cannot be loaded: "+err.Error(), "give --tls-cert and --tls-key a PEM certificate and the key that belongs to it")
		return false
	}
	const notice = 14 * 24 * time.Hour
	const renew = "renew it, and give the new one to the nodes that trust it by file"
	switch until := pair.Leaf.NotAfter.Format(time.DateOnly); {
	case time.Until(pair.Leaf.NotBefore) > 0:
		e.advise(checkCertificate, Fail, "it is not valid before "+pair.Leaf.NotBefore.Format(time.RFC3339), fixClock)
	case time.Until(pair.Leaf.NotAfter) < 0:
		e.advise(checkCertificate, Fail, "it expired on "+until, renew)
	case time.Until(pair.Leaf.NotAfter) < notice:
		e.advise(checkCertificate, Warn, "it expires on "+until, renew)
	default:
		e.note(checkCertificate, Pass, "it matches its key, and is valid until %s", until)
	}
	return true
}
