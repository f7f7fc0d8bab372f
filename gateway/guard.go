package gateway

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/fhsnode/fhsnode/gateway/internal/reply"
)

// newGuard keeps strangers, and web pages that the user happens to visit, away from next.
func newGuard(token string, next http.Handler) http.Handler {
	want := sha256.Sum256([]byte(token))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-store")
		header.Set("Content-Security-Policy", "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'")
		refuse := func(status int, code, message string) {
			reply.Fail(w, &reply.Error{Status: status, Code: code, Message: message})
		}
		got := sha256.Sum256([]byte(presentedToken(r)))
		switch {
		case token == "" && !namesLoopback(r.Host):
			// A page can point a name of its own at 127.0.0.1. It cannot know a token.
			refuse(http.StatusForbidden, "host_not_allowed", "without a token this node answers only as localhost; to reach it by another name, start it with FHSNODE_HTTP_TOKEN")
		case fromOtherSite(r):
			refuse(http.StatusForbidden, "origin_not_allowed", "pages of other sites may not use this node")
		case token != "" && !isProbe(r) && subtle.ConstantTimeCompare(want[:], got[:]) == 0:
			header.Set("WWW-Authenticate", `Basic realm="fhsnode: any user name, and the token as the password"`)
			refuse(http.StatusUnauthorized, "invalid_api_key", "give this node's FHSNODE_HTTP_TOKEN as the API key, or as the password in a browser")
		case r.ContentLength > maxBodyBytes:
			reply.Fail(w, reply.TooLarge(maxBodyBytes))
		default:
			http.MaxBytesHandler(next, maxBodyBytes).ServeHTTP(w, r)
		}
	})
}

func presentedToken(r *http.Request) string {
	if _, password, ok := r.BasicAuth(); ok {
		return password
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return token
	}
	return ""
}

func namesLoopback(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	addr, _ := netip.ParseAddr(name)
	return addr.IsLoopback() || strings.EqualFold(name, "localhost")
}

// fromOtherSite covers reads too, unlike http.CrossOriginProtection: the timing of a cache lookup tells something.
func fromOtherSite(r *http.Request) bool {
	if origin := r.Header.Get("Origin"); origin != "" {
		parsed, err := url.Parse(origin)
		return err != nil || !strings.EqualFold(parsed.Host, r.Host)
	}
	site := r.Header.Get("Sec-Fetch-Site")
	followsLink := r.URL.Path == "/" && r.Header.Get("Sec-Fetch-Mode") == "navigate"
	return (site == "cross-site" || site == "same-site") && !followsLink
}

// isProbe is true of the routes that tell only whether the node is up, which supervisors ask without a token.
func isProbe(r *http.Request) bool { return r.RequestURI == "/healthz" || r.RequestURI == "/readyz" }
