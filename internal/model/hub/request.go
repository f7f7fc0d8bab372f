package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/internal/backoff"
)

// remoteFile is what the hub says of a file before we download it.
type remoteFile struct {
	commit string
	etag   string // SHA-256 for a large file, the git blob id for a small one
	size   int64  // -1 if unknown
}

// ErrUnavailable marks a failure of the network or the hub, which a later run may get past.
var ErrUnavailable = errors.New("check the network and HF_ENDPOINT, then run again to resume")

const (
	maxAttempts = 4
	// The hub counts requests in windows of five minutes.
	maxRetryAfter = 15 * time.Minute
	maxToldWaits  = 10
)

// transientError is a failure that another try may get past.
type transientError struct {
	error
	progressed bool
	// retryAfter is how long the hub has told us to wait, or zero.
	retryAfter time.Duration
}

func (e transientError) Unwrap() error { return e.error }

// retry repeats step until it succeeds, fails for good, or fails several times with no progress.
func (c *Client) retry(ctx context.Context, step func() error) error {
	if c.offline {
		return ErrOffline
	}
	pauses := backoff.Backoff{Min: 250 * time.Millisecond, Max: time.Second}
	failures, toldWaits := 0, 0
	for {
		err := step()
		transient, ok := errors.AsType[transientError](err)
		if !ok || ctx.Err() != nil {
			return cmp.Or(ctx.Err(), err)
		}
		pause := transient.retryAfter
		switch {
		case pause > maxRetryAfter || pause > 0 && toldWaits == maxToldWaits:
			return fmt.Errorf("%w, and asks us to wait %s; HF_TOKEN raises its limits: %w", err, pause, ErrUnavailable)
		case pause > 0:
			toldWaits++
			c.Progress.Sayf("Waiting %s, as the hub asks", pause)
		case transient.progressed:
			failures, toldWaits = 0, 0
			pauses.Reset()
		default:
			failures++
		}
		if failures == maxAttempts {
			return fmt.Errorf("%w: %w", err, ErrUnavailable)
		}
		if !backoff.Sleep(ctx, max(pause, pauses.Next())) {
			return ctx.Err()
		}
	}
}

// rateLimitReset finds the seconds left of the hub's window in a header such as `"resolvers";r=0;t=55`.
var rateLimitReset = regexp.MustCompile(`;\s*r=0\s*;\s*t=(\d+)`)

// retryAfter is the wait that a response asks for, or zero.
func retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if reset := rateLimitReset.FindStringSubmatch(header.Get("Ratelimit")); value == "" && reset != nil {
		value = reset[1]
	}
	if date, err := http.ParseTime(value); err == nil {
		return max(0, time.Until(date).Truncate(time.Second)+time.Second)
	}
	seconds, _ := strconv.ParseUint(value, 10, 32) // Anything else asks for no wait.
	return time.Duration(seconds) * time.Second
}

func (s *Snapshot) fileURL(name string) string {
	return fmt.Sprintf("%s/%s/resolve/%s/%s", s.client.endpoint, s.repo, url.PathEscape(s.at()), (&url.URL{Path: name}).EscapedPath())
}

// send makes one request, from a byte offset if that is not 0.
func (c *Client) send(ctx context.Context, method, address string, offset int64) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil || req.URL.Host == "" {
		return nil, errors.New("HF_ENDPOINT is not a URL such as https://host")
	}
	req.Header.Set("User-Agent", "fhsnode")
	req.Header.Set("Accept-Encoding", "identity")
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	if offset > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	req.Close = true // The hub is asked only at the start, so no connection is kept.
	client := http.Client{CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if next.URL.Host != req.URL.Host || next.URL.Scheme != req.URL.Scheme {
			next.Header.Del("Authorization")
		}
		// The hub's redirect carries the checksum; the store behind it has an ETag of its own.
		if len(via) > 10 || method == http.MethodHead && next.Response.Header.Get("X-Linked-Etag") != "" {
			return http.ErrUseLastResponse
		}
		return nil
	}}
	resp, err := client.Do(req)
	if err != nil {
		// Unwrapped, since a store's URL is signed.
		return nil, transientError{error: fmt.Errorf("no answer from %s: %w", req.URL.Host, errors.Unwrap(err))}
	}
	return resp, nil
}

func statusError(resp *http.Response) error {
	answered := fmt.Sprintf("%s answered %d", resp.Request.URL.Host, resp.StatusCode)
	switch code, kind := resp.StatusCode, resp.Header.Get("X-Error-Code"); {
	case code < 400:
		return nil
	case kind == "RevisionNotFound":
		return fmt.Errorf("%s: the repo has no such revision", answered)
	case code == http.StatusUnauthorized || code == http.StatusForbidden || kind == "RepoNotFound":
		return fmt.Errorf("%s: check the repo's name, and set HF_TOKEN if it is private or gated", answered)
	case code == http.StatusNotFound:
		return ErrNoFile
	case code == http.StatusTooManyRequests || code >= 500:
		return transientError{error: errors.New(answered), retryAfter: retryAfter(resp.Header)}
	}
	return errors.New(answered)
}

func (s *Snapshot) head(ctx context.Context, name string) (remoteFile, error) {
	ctx, cancel := context.WithTimeout(ctx, s.client.headTimeout)
	defer cancel()
	resp, err := s.client.send(ctx, http.MethodHead, s.fileURL(name), 0)
	if err != nil {
		return remoteFile{}, err
	}
	defer resp.Body.Close()
	file := remoteFile{
		commit: resp.Header.Get("X-Repo-Commit"),
		etag:   strings.Trim(strings.TrimPrefix(cmp.Or(resp.Header.Get("X-Linked-Etag"), resp.Header.Get("Etag")), "W/"), `"`),
		size:   -1,
	}
	if size, err := strconv.ParseInt(resp.Header.Get("X-Linked-Size"), 10, 64); err == nil {
		file.size = size
	} else if resp.StatusCode == http.StatusOK {
		file.size = resp.ContentLength
	}
	return file, statusError(resp)
}

// List asks the hub for the names of all the repo's files.
func (s *Snapshot) List(ctx context.Context) ([]string, error) {
	var info struct {
		Siblings []struct {
			Name string `json:"rfilename"`
		} `json:"siblings"`
	}
	err := s.client.retry(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, s.client.headTimeout)
		defer cancel()
		address := fmt.Sprintf("%s/api/models/%s/revision/%s", s.client.endpoint, s.repo, url.PathEscape(s.at()))
		resp, err := s.client.send(ctx, http.MethodGet, address, 0)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if err := statusError(resp); err != nil {
			return err
		}
		return json.NewDecoder(io.LimitReader(resp.Body, 16<<20)).Decode(&info)
	})
	if errors.Is(err, ErrNoFile) {
		return nil, fmt.Errorf("the hub has no repo %s at %s: check the name and HF_ENDPOINT", s.repo, s.at())
	} else if err != nil {
		return nil, fmt.Errorf("list the files of %s: %w", s.repo, err)
	}
	names := make([]string, len(info.Siblings))
	for i, file := range info.Siblings {
		names[i] = file.Name
	}
	return names, nil
}
