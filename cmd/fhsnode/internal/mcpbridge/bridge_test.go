package mcpbridge

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

// serve runs an MCP server that wants a token. Its tool "wait" tells when it begins and when it is cancelled.
func serve(t *testing.T) (config Config, waiting chan struct{}) {
	t.Helper()
	waiting = make(chan struct{}, 2)
	server := mcp.NewServer(&mcp.Implementation{Name: "test"}, nil)
	add := func(name, schema string, readOnly bool, handler mcp.ToolHandler) {
		server.AddTool(&mcp.Tool{Name: name, InputSchema: json.RawMessage(schema), Annotations: &mcp.ToolAnnotations{ReadOnlyHint: readOnly}}, handler)
	}
	echo := func(_ context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		arguments := call.Params.Arguments
		return &mcp.CallToolResult{
			Content: []mcp.Content{&mcp.TextContent{Text: string(arguments)}}, StructuredContent: arguments, IsError: strings.Contains(string(arguments), "fail"),
		}, nil
	}
	add("echo", `{"type":"object"}`, true, echo)
	add("store", `{"type":"object"}`, false, echo)
	add("remote", `{"type":"object","$ref":"other.json"}`, true, echo)
	add("wait", `{"type":"object"}`, true, func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		waiting <- struct{}{}
		<-ctx.Done()
		waiting <- struct{}{}
		return nil, ctx.Err()
	})
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer token" {
			http.Error(w, "no token", http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(web.Close)
	return Config{URL: web.URL, Headers: map[string]string{"Authorization": "Bearer token"}}, waiting
}

// run returns a running bridge and the first status that it reports.
func run(t *testing.T, config Config, tools ...string) (*Bridge, mission.Status) {
	t.Helper()
	config.Tools = tools
	bridge, err := New("test", config, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	statuses, ended := make(chan mission.Status, 100), make(chan error)
	go func() { ended <- bridge.Run(t.Context(), func(status mission.Status) { statuses <- status }) }()
	t.Cleanup(func() {
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
	return bridge, <-statuses
}

func TestResultsPassExactly(t *testing.T) {
	config, _ := serve(t)
	bridge, _ := run(t, config, "echo")
	for arguments, want := range map[string]string{
		`{"n":1}`:                 `{"content":[{"type":"text","text":"{\"n\":1}"}],"structuredContent":{"n":1}}`,
		`{"id":9007199254740993}`: `{"content":[{"type":"text","text":"{\"id\":9007199254740993}"}]}`,
		`{"fail":true}`:           `INVALID_ARGUMENTS: the tool failed: {"fail":true}`,
	} {
		value, _ := proto.ValueFromJSON([]byte(arguments))
		result, err := bridge.CallTool(t.Context(), "echo", value)
		got := string(result.JSON())
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s gave %s, want %s", arguments, got, want)
		}
	}
}

func TestOnlyListedToolsThatCanBeCheckedAreShared(t *testing.T) {
	config, _ := serve(t)
	bridge, status := run(t, config, "echo", "remote", "missing")
	if len(status.Tools) != 1 || status.Retention != proto.RetentionPolicy_RETENTION_NONE {
		t.Errorf("the status is %+v", status)
	}
	for _, name := range []string{"store", "remote"} {
		if _, err := bridge.CallTool(t.Context(), name, nil); proto.CodeOf(err) != proto.UnsupportedCapability {
			t.Errorf("%s gave %v", name, err)
		}
	}
	if _, status := run(t, config, "echo", "store"); status.Retention != proto.RetentionPolicy_RETENTION_PERSISTENT {
		t.Errorf("with a tool that may write, retention is %s", status.Retention)
	}
}

func TestACallThatIsLeftOrOverdueIsCancelledAtTheServer(t *testing.T) {
	config, waiting := serve(t)
	patient, _ := run(t, config, "wait", "echo")
	ctx, leave := context.WithCancel(t.Context())
	go func() { <-waiting; leave() }()
	if _, err := patient.CallTool(ctx, "wait", nil); err == nil {
		t.Error("a cancelled call succeeded")
	}
	<-waiting
	if _, err := patient.CallTool(t.Context(), "echo", nil); err != nil {
		t.Errorf("the next call: %v", err)
	}

	config.TimeoutSeconds = 1
	hasty, _ := run(t, config, "wait")
	if _, err := hasty.CallTool(t.Context(), "wait", nil); proto.CodeOf(err) != proto.UpstreamTimeout {
		t.Errorf("an overdue call gave %v", err)
	}
	// The cancel travels after the call has returned, and would be lost if the bridge stopped now.
	<-waiting
	<-waiting
}

func TestHeadersDoNotFollowARedirect(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") }))
	t.Cleanup(other.Close)
	first := httptest.NewServer(http.RedirectHandler(other.URL, http.StatusTemporaryRedirect))
	t.Cleanup(first.Close)
	if _, status := run(t, Config{URL: first.URL + "/secret"}, "echo"); !strings.Contains(status.Problem, "redirects") || strings.Contains(status.Problem, "secret") {
		t.Errorf("the problem is %q", status.Problem)
	}
}
