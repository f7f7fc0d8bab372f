// Package engine talks to inference engines over HTTP and runs llama-server as a child process.
//
// A [Client] holds what every engine shares: the address, the key, and errors that are safe to log or
// to hand to a peer. A [Server] keeps one llama-server running and offers a Client for it.
package engine

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

const (
	maxReplyBytes = 256 << 20
	maxErrorBytes = 64 << 10
	dialTimeout   = 5 * time.Second
	// llama.cpp and vLLM drop an idle connection after 5 s; letting go first avoids writing into a closed one.
	idleConnTimeout = 4 * time.Second
)

// Client sends requests to one engine. It is safe for concurrent use.
//
// Its methods fail with an [*Error], or with the context's cause once that has ended.
type Client struct {
	root      string
	host      string
	key       string
	transport *http.Transport
}

// NewClient returns a client for the engine at baseURL, which may end in /v1 or be only HOST:PORT. The key may be empty.
func NewClient(baseURL, key string) (*Client, error) {
	return NewClientWithDialer(baseURL, key, (&net.Dialer{Timeout: dialTimeout}).DialContext)
}

// NewClientWithDialer is [NewClient] for an engine that is reached through dial.
func NewClientWithDialer(baseURL, key string, dial func(ctx context.Context, network, address string) (net.Conn, error)) (*Client, error) {
	parsed, err := parseURL(baseURL)
	if err != nil {
		return nil, err
	}
	return &Client{
		root: strings.TrimSuffix(strings.TrimRight(parsed.String(), "/"), "/v1"),
		host: parsed.Hostname(),
		key:  strings.TrimSpace(key),
		// A bare transport follows no redirect and uses no proxy, so prompts go to the given address only.
		transport: &http.Transport{
			DialContext:         dial,
			MaxIdleConnsPerHost: 64,
			IdleConnTimeout:     idleConnTimeout,
			TLSHandshakeTimeout: 2 * dialTimeout,
			DisableCompression:  true,
		},
	}, nil
}

// Close drops the idle connections. The client can still be used.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Get decodes the JSON at path, such as "/v1/models", into reply. A nil reply discards it.
func (c *Client) Get(ctx context.Context, path string, reply any) error {
	body, err := c.send(ctx, http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	return decodeReply(ctx, body, reply)
}

// Post sends request as JSON to path and decodes the answer into reply. A nil reply discards it.
func (c *Client) Post(ctx context.Context, path string, request, reply any) error {
	body, err := c.Stream(ctx, path, request)
	if err != nil {
		return err
	}
	return decodeReply(ctx, body, reply)
}

// Stream sends request as JSON to path and returns the body of a successful answer, which the caller closes.
// Pass errors from reading it to [TransportError].
func (c *Client) Stream(ctx context.Context, path string, request any) (io.ReadCloser, error) {
	encoded, err := json.Marshal(request)
	if err != nil {
		return nil, &Error{Kind: Refused, Reason: "the request cannot be written as JSON"}
	}
	return c.send(ctx, http.MethodPost, path, bytes.NewReader(encoded))
}

func (c *Client) send(ctx context.Context, method, path string, body io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.root+path, body)
	if err != nil {
		return nil, TransportError(ctx, err)
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
		// Not sent. It lets net/http try again when a kept connection turns out to be closed.
		request.Header["Idempotency-Key"] = nil
	}
	if c.key != "" {
		request.Header.Set("Authorization", "Bearer "+c.key)
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, TransportError(ctx, err)
	}
	if response.StatusCode/100 != 2 {
		defer response.Body.Close()
		report, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes)) // The status alone is enough.
		if c.key != "" {
			report = bytes.ReplaceAll(report, []byte(c.key), []byte("…"))
		}
		return nil, ReportedError(response.StatusCode, report)
	}
	return response.Body, nil
}

func decodeReply(ctx context.Context, body io.ReadCloser, reply any) error {
	defer body.Close()
	encoded, err := io.ReadAll(io.LimitReader(body, maxReplyBytes+1))
	switch {
	case err != nil:
		return TransportError(ctx, err)
	case len(encoded) > maxReplyBytes:
		return &Error{Kind: Failed, Reason: fmt.Sprintf("the engine's reply is larger than %d MiB", maxReplyBytes>>20)}
	case reply != nil && json.Unmarshal(encoded, reply) != nil:
		return &Error{Kind: Failed, Reason: "the engine's reply is not the JSON that was expected; check that the URL is an engine's"}
	}
	return nil
}
