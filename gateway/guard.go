package gateway

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/fhsnode/fhsnode/gateway/internal/reply"
)

// newGuard keeps strangers, and web pages that the user happens to visit, away from next.
// Only the pages of origins are let in.
func newGuard(token string, origins map[string]bool, next http.Handler) http.Handler {
	want := sha256.Sum256([]byte(token))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-store")
		header.Set("Content-Security-Policy", "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'")
		refuse := func(status int, code, message string) {
			reply.Fail(w, &reply.Error{Status: status, Code: code, Message: message})
		}
		namedOrigin := origins[strings.ToLower(r.Header.Get("Origin"))]
		if namedOrigin {
			allowOrigin(header, r)
		}
		switch {
		case token == "" && !namesLoopback(r.Host):
			// A page can point a name of its own at 127.0.0.1. It cannot know a token.
			refuse(http.StatusForbidden, "host_not_allowed", "without a token this node answers only as localhost; to reach it by another name, start it with FHSNODE_HTTP_TOKEN")
		case namedOrigin && r.Method == http.MethodOptions:
			answerPreflight(w, r)
		case !namedOrigin && fromOtherSite(r):
			refuse(http.StatusForbidden, "origin_not_allowed", "pages of other sites may not use this node, unless its operator names their origin in FHSNODE_HTTP_ORIGIN")
		case token != "" && !isProbe(r) && !presents(r, want):
			// A challenge to the status page's own requests would open a password dialog every second.
			if r.Header.Get("X-Requested-With") == "" {
				header.Set("WWW-Authenticate", `Basic realm="fhsnode: any user name, and the token as the password"`)
			}
			refuse(http.StatusUnauthorized, "invalid_api_key", "give this node's FHSNODE_HTTP_TOKEN as the API key, or as the password in a browser")
		case r.ContentLength > maxBodyBytes:
			reply.Fail(w, reply.TooLarge(maxBodyBytes))
		default:
			http.MaxBytesHandler(next, maxBodyBytes).ServeHTTP(w, r)
		}
	})
}

// presents reports whether the request has the token in any of the places where clients put a key.
func presents(r *http.Request, token [sha256.Size]byte) bool {
	_, password, _ := r.BasicAuth()
	keys := []string{password, r.Header.Get("X-Api-Key")}
	if scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		keys = append(keys, bearer)
	}
	return slices.ContainsFunc(keys, func(key string) bool {
		got := sha256.Sum256([]byte(key))
		return subtle.ConstantTimeCompare(token[:], got[:]) == 1
	})
}

func namesLoopback(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	addr, _ := netip.ParseAddr(name)
	return addr.IsLoopback() || strings.EqualFold(name, "localhost")
}

// isProbe is true of the routes that tell only whether the node is up, which supervisors ask without a token.
func isProbe(r *http.Request) bool { return r.RequestURI == "/healthz" || r.RequestURI == "/readyz" }
