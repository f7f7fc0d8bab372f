package protocol69

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/fleet"
)

// Client reaches a protocol69 gateway, ours or another.
type Client struct {
	base  *url.URL
	token string
	http  *http.Client
}

// NewClient checks a gateway's base URL. A token is sent as a bearer token.
func NewClient(base, token string) (*Client, error) {
	parsed, err := url.Parse(strings.TrimSuffix(strings.TrimRight(base, "/"), strings.TrimSuffix(Prefix, "/")))
	if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return nil, errors.New("a protocol69 gateway has a URL such as http://127.0.0.1:8788")
	}
	return &Client{base: parsed, token: token, http: &http.Client{
		Timeout:       time.Minute,
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 2 * agentWorkers, IdleConnTimeout: time.Minute},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// isPermanent reports whether asking again would not help.
func isPermanent(err error) bool {
	refused, ok := errors.AsType[refusalError](err)
	return ok && (refused.status < 500 && refused.status != http.StatusTooManyRequests && refused.status != http.StatusRequestTimeout ||
		refused.status == http.StatusInsufficientStorage)
}

func (c *Client) page(ctx context.Context, batchID string, since int) (page resultPage, ours bool, err error) {
	target := c.base.JoinPath(resultPath)
	target.RawQuery = url.Values{"batchId": {batchID}, "since": {strconv.Itoa(since)}}.Encode()
	return exchange[resultPage](ctx, c, http.MethodGet, target, nil)
}

func send[Reply, Request any](ctx context.Context, c *Client, path string, request Request) (reply Reply, ours bool, err error) {
	body, _ := json.Marshal(request) // Our messages always encode.
	return exchange[Reply](ctx, c, http.MethodPost, c.base.JoinPath(path), body)
}

func exchange[Reply any](ctx context.Context, c *Client, method string, target *url.URL, body []byte) (reply Reply, ours bool, err error) {
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return reply, false, err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return reply, false, err
	}
	defer response.Body.Close()
	ours = response.Header.Get(oursHeader) != ""
	text, err := io.ReadAll(io.LimitReader(response.Body, maxBodyBytes))
	if err != nil {
		return reply, ours, err
	}
	if response.StatusCode/100 != 2 {
		var failure outcome
		_ = json.Unmarshal(text, &failure) // Without a message the status speaks alone.
		advice := map[int]string{
			http.StatusNotFound:     "is SKYMESH_EMBED_ENABLED set there?",
			http.StatusUnauthorized: "it needs its token",
		}[response.StatusCode]
		return reply, ours, refuse(response.StatusCode, "the gateway answers %d to %s: %s", response.StatusCode, target.Path,
			fleet.Printable(cmp.Or(failure.Error, advice, http.StatusText(response.StatusCode))))
	}
	if err := json.Unmarshal(text, &reply); err != nil {
		return reply, ours, fmt.Errorf("the gateway's reply to %s is not protocol69: %w", target.Path, err)
	}
	return reply, ours, nil
}
