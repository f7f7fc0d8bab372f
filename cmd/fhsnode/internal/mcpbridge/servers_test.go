package mcpbridge

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

func serverWithTool(schema string) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "test"}, nil)
	server.AddTool(&mcp.Tool{Name: "tool", InputSchema: json.RawMessage(schema)}, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return &mcp.CallToolResult{}, nil
	})
	return server
}

const oldServerVariable = "MCPBRIDGE_TEST_OLD_SERVER"

// TestMain lets the test binary stand in for a server that exits when it is sent server/discover.
func TestMain(m *testing.M) {
	if os.Getenv(oldServerVariable) == "" {
		m.Run()
		return
	}
	input := io.NopCloser(io.TeeReader(os.Stdin, exitOnDiscover{}))
	_ = serverWithTool(`{"type":"object"}`).Run(context.Background(), &mcp.IOTransport{Reader: input, Writer: os.Stdout})
}

type exitOnDiscover struct{}

func (exitOnDiscover) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte("server/discover")) {
		os.Exit(1)
	}
	return len(p), nil
}

func TestAServerThatExitsOnDiscoverIsShared(t *testing.T) {
	if _, status := run(t, Config{Command: []string{os.Args[0]}, Env: map[string]string{oldServerVariable: "1"}}, "tool"); !status.Ready {
		t.Error(status.Problem)
	}
}

func TestAServerWithOnlyTheNewHandshakeAndALongTTLIsWithdrawnWhenItDies(t *testing.T) {
	server := serverWithTool(`{"type":"object"}`)
	server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			if method == "initialize" {
				return nil, http.ErrNotSupported
			}
			result, err := next(ctx, method, request)
			if list, ok := result.(*mcp.ListToolsResult); ok {
				list.TTLMs = int(time.Hour.Milliseconds())
			}
			return result, err
		}
	})
	web := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{Stateless: true}))
	defer web.Close()
	bridge, err := New("test", Config{URL: web.URL, Tools: []string{"tool"}}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	var ready []bool
	err = bridge.Run(ctx, func(status mission.Status) {
		ready = append(ready, status.Ready)
		web.Close()
		if !status.Ready {
			stop()
		}
	})
	if err != nil || len(ready) != 2 || !ready[0] {
		t.Errorf("it was reported as ready %v, and ended with %v", ready, err)
	}
}

func TestAPatternThatGoCannotReadIsLeftToTheServer(t *testing.T) {
	schema := strings.ReplaceAll(`{"type":"object", "additionalProperties":false, "properties":{
		"email": {"type":"string", "pattern":LOOKAHEAD},
		"pattern": {"type":"string", "pattern":"^[a-z]+$"},
		"not": {"not": {"pattern":LOOKAHEAD}},
		"either": {"oneOf": [{"type":"string", "pattern":LOOKAHEAD}, {"const":".x"}]},
		"byName": {"patternProperties": {LOOKAHEAD: {}}, "additionalProperties":false}
	}}`, "LOOKAHEAD", `"^(?!\\.).+$"`)
	server := serverWithTool(schema)
	web := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	t.Cleanup(web.Close)
	bridge, _ := run(t, Config{URL: web.URL}, "tool")
	for arguments, fits := range map[string]bool{
		`{"email":"a@example.org", "pattern":"abc", "not":".x", "either":".x", "byName":{"a":1}}`: true,
		`{"email":7}`: false, `{"pattern":"ABC"}`: false, `{"other":1}`: false,
	} {
		value, _ := proto.ValueFromJSON([]byte(arguments))
		if _, err := bridge.CallTool(t.Context(), "tool", value); (err == nil) != fits {
			t.Errorf("%s gave %v", arguments, err)
		}
	}
}

func TestACommandInheritsTrustedCertificatesAndNoSecret(t *testing.T) {
	for name, inherited := range map[string]bool{
		"NODE_EXTRA_CA_CERTS": true, "SSL_CERT_FILE": true, "SSL_CERT_DIR": true, "REQUESTS_CA_BUNDLE": true,
		"HTTPS_PROXY": false, "FHSNODE_SWARM_TOKEN": false,
	} {
		t.Setenv(name, "value")
		if got := slices.Contains(Config{}.environment(), name+"=value"); got != inherited {
			t.Errorf("%s is inherited: got %t", name, got)
		}
	}
}

func TestTheLogSaysOnceThatACommandIsBeingStarted(t *testing.T) {
	var logged strings.Builder
	exitsAtOnce := Config{Command: []string{os.Args[0], "-test.list=none"}, Tools: []string{"tool"}}
	bridge, err := New("test", exitsAtOnce, slog.New(slog.NewTextHandler(&logged, nil)))
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	failures := 0
	err = bridge.Run(ctx, func(mission.Status) {
		failures++
		if failures == 2 {
			stop()
		}
	})
	if err != nil || strings.Count(logged.String(), "may download") != 1 {
		t.Errorf("it ended with %v, and logged:\n%s", err, &logged)
	}
}
