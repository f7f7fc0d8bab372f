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
	"strconv"
	"strings"
	"time"
)

// remoteFile is what the hub says of a file before we download it.
type remoteFile struct {
	commit string
	etag   string // SHA-256 for a large file, the git blob id for a small one
	size   int64  // -1 if unknown
}

// transientError is a failure that another try may get past.
type transientError struct {
	error
	progressed bool
}

func (e transientError) Unwrap() error { return e.error }

// retry repeats step until it succeeds, fails for good, or fails four times with no progress.
func (c *Client) retry(ctx context.Context, step func() error) error {
	for failures := 0; ; failures++ {
		err := step()
		var transient transientError
		if !errors.As(err, &transient) || ctx.Err() != nil {
			return cmp.Or(ctx.Err(), err)
		}
		if transient.progressed {
			failures = 0
		} else if failures == 3 {
			return fmt.Errorf("%w: check the network and HF_ENDPOINT, then run again to resume", err)
		}
		select {
		case <-time.After(250 * time.Millisecond << failures):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *Snapshot) fileURL(name string) string {
	return fmt.Sprintf("%s/%s/resolve/%s/%s", s.client.Endpoint, s.repo, url.PathEscape(s.at()), (&url.URL{Path: name}).EscapedPath())
}

// send makes one request, from a byte offset if that is not 0.
func (c *Client) send(ctx context.Context, method, address string, offset int64) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil || req.URL.Host == "" {
		return nil, errors.New("HF_ENDPOINT is not a URL such as https://host")
	}
	req.Header.Set("User-Agent", "fhsnode")
	req.Header.Set("Accept-Encoding", "identity")
	if c.Token != "" {
		req.Header.Set("Authorization", "Bearer "+c.Token)
	}
	if offset > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	req.Close = true // a few requests, once: leave no connection behind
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
		return transientError{error: errors.New(answered)}
	}
	return errors.New(answered)
}

func (s *Snapshot) head(ctx context.Context, name string) (remoteFile, error) {
	ctx, cancel := context.WithTimeout(ctx, s.client.HeadTimeout)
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
	err := ErrOffline
	if !s.client.Offline {
		err = s.client.retry(ctx, func() error {
			ctx, cancel := context.WithTimeout(ctx, s.client.HeadTimeout)
			defer cancel()
			address := fmt.Sprintf("%s/api/models/%s/revision/%s", s.client.Endpoint, s.repo, url.PathEscape(s.at()))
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
	}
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
