package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const token = "0123456789abcdef"

func TestOnlyLoopbackGoesWithoutAToken(t *testing.T) {
	for _, c := range []struct{ addr, token, want string }{
		{"8080", "", "127.0.0.1:8080"},
		{":8080", "", "127.0.0.1:8080"},
		{"[::1]:8080", "", "[::1]:8080"},
		{"0.0.0.0:8080", "", "needs a token"},
		{"[::]:8080", "", "needs a token"},
		{"0.0.0.0:8080", token, "0.0.0.0:8080"},
		{"0.0.0.0:8080", "secret", "at least 16"},
		{"8080", token + "\r", "no spaces"},
		{"http://127.0.0.1:8080", "", "PORT or HOST:PORT"},
	} {
		addr, err := Config{Addr: c.addr, Token: c.token}.address()
		if got := fmt.Sprint(addr, err); !strings.Contains(got, c.want) {
			t.Errorf("%s with token %q: got %s, want %s", c.addr, c.token, got, c.want)
		}
	}
}

func TestGuard(t *testing.T) {
	type headers = map[string]string
	for name, c := range map[string]struct {
		token, url string
		headers    headers
		want       int
	}{
		"a program":                    {"", "http://127.0.0.1:1/v1/models", nil, 200},
		"localhost":                    {"", "http://LocalHost:1/", nil, 200},
		"IPv6":                         {"", "http://[::1]:1/", nil, 200},
		"its own page":                 {"", "http://localhost:1/status.json", headers{"Origin": "http://localhost:1", "Sec-Fetch-Site": "same-origin"}, 200},
		"a link to the page":           {"", "http://localhost:1/", headers{"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}, 200},
		"another name":                 {"", "http://localhost.example:1/", nil, 403},
		"another origin":               {"", "http://localhost:1/v1/models", headers{"Origin": "http://localhost:2"}, 403},
		"a sandboxed page":             {"", "http://localhost:1/v1/models", headers{"Origin": "null"}, 403},
		"another site's image":         {"", "http://localhost:1/v1/models", headers{"Sec-Fetch-Site": "cross-site"}, 403},
		"no token":                     {token, "http://localhost:1/", nil, 401},
		"a wrong token":                {token, "http://localhost:1/", headers{"Authorization": "Bearer " + token + "0"}, 401},
		"the token, by any name":       {token, "http://nas.example/", headers{"Authorization": "bearer " + token}, 200},
		"the token as a password":      {token, "http://nas.example/", headers{"Authorization": "Basic OjAxMjM0NTY3ODlhYmNkZWY="}, 200},
		"the token from another site":  {token, "http://nas.example/", headers{"Authorization": "Bearer " + token, "Origin": "http://other.example"}, 403},
		"the token as Anthropic's key": {token, "http://nas.example/", headers{"X-Api-Key": token, "Authorization": "Bearer other"}, 200},
		"a named origin":               {"", "http://localhost:1/v1/models", headers{"Origin": "http://app.example"}, 200},
		"a named origin's other port":  {"", "http://localhost:1/v1/models", headers{"Origin": "http://app.example:81"}, 403},
		"a named origin with no token": {token, "http://nas.example/", headers{"Origin": "http://app.example"}, 401},
		"health":                       {token, "http://nas.example/healthz", nil, 200},
		"a way round health":           {token, "http://nas.example/healthz/../metrics", nil, 401},
	} {
		request, recorder := httptest.NewRequest(http.MethodGet, c.url, nil), httptest.NewRecorder()
		request.RequestURI = request.URL.RequestURI()
		for key, value := range c.headers {
			request.Header.Set(key, value)
		}
		reached := false
		newGuard(c.token, map[string]bool{"http://app.example": true}, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached = true })).ServeHTTP(recorder, request)
		if recorder.Code != c.want || reached != (c.want == 200) {
			t.Errorf("%s: status %d, want %d: %s", name, recorder.Code, c.want, recorder.Body)
		}
	}
}

// pipes is a listener in memory, so that a server's time limits cost no real time.
type pipes struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (p *pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}
func (p *pipes) Close() error   { p.once.Do(func() { close(p.closed) }); return nil }
func (p *pipes) Addr() net.Addr { return &net.TCPAddr{} }

func (p *pipes) send(text string) net.Conn {
	client, server := net.Pipe()
	p.conns <- server
	go func() { _, _ = io.WriteString(client, text) }()
	return client
}

// serveInMemory returns a function that stops the server and waits for it.
func serveInMemory(t *testing.T, hurry chan struct{}, handler http.HandlerFunc) (*pipes, func()) {
	listener := &pipes{conns: make(chan net.Conn), closed: make(chan struct{})}
	log := slog.New(slog.DiscardHandler)
	server := &Server{Config{Handler: handler, Hurry: hurry, Log: log}, listener, nil, newRequestLog(log)}
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- server.Run(ctx) }()
	stop := sync.OnceFunc(func() {
		if cancel(); <-ended != nil {
			t.Error("Run failed")
		}
	})
	t.Cleanup(stop)
	return listener, stop
}

const get = "GET / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"

func TestRequestsPastALimitAreCutOff(t *testing.T) {
	post := "POST / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
	for name, c := range map[string]struct {
		request, want string
		within        time.Duration
	}{
		"slow headers":       {"GET / HTTP/1.1\r\n", "", headerTimeout},
		"a slow body":        {post + "Content-Length: 9\r\n\r\nabc", "timeout", requestTimeout},
		"large headers":      {"GET / HTTP/1.1\r\nA: " + strings.Repeat("a", 2*maxHeaderBytes), "431", 0},
		"a large body":       {post + fmt.Sprintf("Content-Length: %d\r\n\r\n", maxBodyBytes+1), "413", 0},
		"one of unsaid size": {post + fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n", maxBodyBytes+9) + strings.Repeat("a", maxBodyBytes+9) + "\r\n0\r\n\r\n", "too large", 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			listener, _ := serveInMemory(t, nil, func(w http.ResponseWriter, r *http.Request) {
				_, err := io.Copy(io.Discard, r.Body)
				fmt.Fprint(w, err)
			})
			start := time.Now()
			reply, _ := io.ReadAll(listener.send(c.request))
			if !strings.Contains(string(reply), c.want) || time.Since(start) > c.within+time.Second {
				t.Errorf("%s: after %s got %q", name, time.Since(start), reply)
			}
		})
	}
}

func TestAnAnswerMayBeSlowButItsReaderMayNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ended := make(chan error, 1)
		listener, _ := serveInMemory(t, nil, func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Hour)
			fmt.Fprint(w, "at last")
			ended <- errors.Join(r.Context().Err(), http.NewResponseController(w).Flush())
		})
		if reply, _ := io.ReadAll(listener.send(get)); <-ended != nil || !strings.Contains(string(reply), "at last") {
			t.Errorf("got %q", reply)
		}
		listener.send(get)
		if <-ended == nil {
			t.Error("a client that does not read was not dropped")
		}
	})
}

func TestAStopWaitsForRequestsButNotForEver(t *testing.T) {
	for _, c := range []struct {
		work, want time.Duration
		hurry      bool
	}{{5 * time.Second, 5 * time.Second, false}, {time.Hour, stopTimeout, false}, {time.Hour, 0, true}} {
		synctest.Test(t, func(t *testing.T) {
			hurry := make(chan struct{})
			listener, stop := serveInMemory(t, hurry, func(_ http.ResponseWriter, r *http.Request) {
				select {
				case <-time.After(c.work):
				case <-r.Context().Done():
				}
			})
			go func() { _, _ = io.Copy(io.Discard, listener.send(get)) }()
			if synctest.Wait(); c.hurry {
				close(hurry)
			}
			start := time.Now()
			if stop(); time.Since(start) < c.want || time.Since(start) > c.want+time.Second {
				t.Errorf("%+v: stopped after %s", c, time.Since(start))
			}
		})
	}
}

func TestLargeBodiesWaitForRoomAndSmallerOnesPassThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answer := make(chan struct{})
		listener, _ := serveInMemory(t, nil, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/slow" {
				<-answer
				return
			}
			_, err := io.Copy(io.Discard, r.Body)
			fmt.Fprint(w, "read: ", err)
		})
		const head = "POST /%s HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
		sized := func(path string, size int) string { return fmt.Sprintf(head+"Content-Length: %d\r\n\r\n", path, size) }
		for range largeBudget / maxBodyBytes {
			go func() { _, _ = io.Copy(io.Discard, listener.send(sized("slow", maxBodyBytes))) }()
		}
		synctest.Wait()
		text := strings.Repeat("a", 2*mediumBodyBytes)
		large, unsized := sized("", len(text))+text, fmt.Sprintf(head+"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", "", len(text), text)
		const wait = 2 * requestTimeout
		time.AfterFunc(wait, func() { close(answer) })
		var requests sync.WaitGroup
		for request, want := range map[string]time.Duration{large: wait, unsized: wait, sized("", mediumBodyBytes) + text[:mediumBodyBytes]: 0} {
			requests.Go(func() {
				start := time.Now()
				if reply, _ := io.ReadAll(listener.send(request)); !strings.Contains(string(reply), "read: <nil>") || time.Since(start).Round(time.Minute) != want {
					t.Errorf("after %s, and not %s, got %q", time.Since(start), want, reply)
				}
			})
		}
		requests.Wait()
	})
}

func TestOnlyAFewRequestsAtOnceHaveLongHeaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener, _ := serveInMemory(t, nil, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "served") })
		served := func(request string) bool {
			reply, _ := io.ReadAll(listener.send(request))
			return strings.Contains(string(reply), "served")
		}
		unfinished := strings.TrimSuffix(get, "\r\n") + "A: " + strings.Repeat("a", 2*shortHeaderBytes) + "\r\n"
		for range maxLongHeaders {
			go served(unfinished)
		}
		if synctest.Wait(); served(unfinished+"\r\n") || !served(get) {
			t.Error("only the long header must be refused")
		}
		if time.Sleep(headerTimeout + time.Second); !served(unfinished + "\r\n") {
			t.Error("the room was not given back")
		}
	})
}
