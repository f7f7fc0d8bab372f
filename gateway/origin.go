package gateway

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

// parseOrigins returns the origins as browsers write them.
func parseOrigins(origins []string) (map[string]bool, error) {
	allowed := map[string]bool{}
	for _, origin := range origins {
		parsed, err := url.Parse(strings.ToLower(origin))
		if err != nil || parsed.Scheme == "" || parsed.Host == "" || strings.Contains(origin, "*") || strings.Trim(parsed.Path, "/") != "" {
			return nil, fmt.Errorf("give Config.Origins the exact origin of one app, such as http://localhost:5173, and not %q", origin)
		}
		defaultPort := map[string]string{"http": ":80", "https": ":443"}[parsed.Scheme]
		allowed[parsed.Scheme+"://"+strings.TrimSuffix(parsed.Host, defaultPort)] = true
	}
	return allowed, nil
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

// allowOrigin lets the page that sent the request read the reply.
func allowOrigin(header http.Header, r *http.Request) {
	header.Set("Access-Control-Allow-Origin", r.Header.Get("Origin"))
	header.Set("Access-Control-Expose-Headers", "*")
	header.Set("Vary", "Origin")
}

// answerPreflight tells a browser that its page may send the request. A preflight never has a token.
func answerPreflight(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Access-Control-Allow-Methods", "GET, POST")
	header.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	header.Set("Access-Control-Allow-Private-Network", "true")
	header.Set("Access-Control-Max-Age", "600")
	w.WriteHeader(http.StatusNoContent)
}
