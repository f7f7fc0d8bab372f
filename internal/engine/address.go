package engine

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// parseURL takes an http or https URL, or HOST:PORT. Its errors do not quote the text, which may hold a secret.
func parseURL(text string) (*url.URL, error) {
	text = strings.TrimSpace(text)
	if bare, err := url.Parse("http://" + text); err == nil && bare.Port() != "" && !strings.Contains(text, "://") {
		text = "http://" + text
	}
	parsed, err := url.Parse(text)
	if err != nil || (parsed.Scheme != "http" && parsed.Scheme != "https") || parsed.Hostname() == "" {
		return nil, errors.New("the engine URL is not an http or https address; write it like http://127.0.0.1:8080")
	}
	if parsed.User != nil || parsed.RawQuery != "" || parsed.Fragment != "" {
		return nil, errors.New("the engine URL must not hold a password, a query or a fragment; give the engine's key as a setting of its own")
	}
	return parsed, nil
}

// IsOnInternet reports whether the engine may be someone else's: its host has a public address, or none that can be found.
func (c *Client) IsOnInternet(ctx context.Context) bool {
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", c.host)
	return err != nil || slices.ContainsFunc(addresses, isPublic)
}

// overlayAddresses are those that Tailscale and similar private networks give out.
var overlayAddresses = netip.MustParsePrefix("100.64.0.0/10")

func isPublic(address netip.Addr) bool {
	address = address.Unmap()
	return address.IsGlobalUnicast() && !address.IsPrivate() && !overlayAddresses.Contains(address)
}
