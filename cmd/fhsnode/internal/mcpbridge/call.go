package mcpbridge

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/fhsnode/fhsnode/internal/wake"
	"github.com/fhsnode/fhsnode/proto"
)

func (s *session) call(ctx context.Context, name string, arguments *proto.DynamicValue) (*proto.DynamicValue, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	s.calls.Add(1)
	result, err := s.client.CallTool(ctx, &mcp.CallToolParams{Name: name, Arguments: json.RawMessage(arguments.JSON())})
	s.calls.Add(-1)
	if err == nil {
		return resultValue(result)
	}
	if refusal, ok := errors.AsType[*jsonrpc.Error](err); ok && refusal.Code == jsonrpc.CodeInvalidParams {
		return nil, toolFailed(refusal.Message)
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return nil, errDown // Or the caller has left, and hears nothing.
	}
	wake.Signal(s.recheck)
	// The error itself may hold the URL or the arguments, so it goes to neither the caller nor the log.
	if ctx.Err() != nil {
		return nil, proto.Errorf(proto.UpstreamTimeout, "the tool took more than %s", s.timeout)
	}
	return nil, proto.Errorf(proto.UpstreamUnavailable, "the tool's server failed during the call")
}

// toolFailed takes the one code on which a caller does not run the tool again elsewhere.
func toolFailed(message string) error {
	return proto.Errorf(proto.InvalidArguments, "the tool failed: %.2000s", message)
}

// resultValue keeps MCP's own shape, which Navigators read too.
func resultValue(result *mcp.CallToolResult) (*proto.DynamicValue, error) {
	if result.IsError {
		var texts []string
		for _, content := range result.Content {
			if text, ok := content.(*mcp.TextContent); ok {
				texts = append(texts, text.Text)
			}
		}
		return nil, toolFailed(strings.Join(texts, "\n"))
	}
	shown := struct {
		Content    []mcp.Content `json:"content"`
		Structured any           `json:"structuredContent,omitempty"`
	}{append([]mcp.Content{}, result.Content...), result.StructuredContent}
	if mayBeRounded(shown.Structured) {
		if len(shown.Content) == 0 {
			return nil, proto.Errorf(proto.InternalError, "the result holds a number too large to pass on exactly")
		}
		shown.Structured = nil // MCP has a server repeat it as text, which is exact.
	}
	if text, err := json.Marshal(shown); err == nil {
		if value, err := proto.ValueFromJSON(text); err == nil {
			return value, nil
		}
	}
	return nil, proto.Errorf(proto.InternalError, "the result is nested too deeply, or holds what FHS cannot carry")
}

// mayBeRounded finds what could have been a 64-bit integer, such as an id: the SDK reads every number as a float.
func mayBeRounded(value any) bool {
	switch value := value.(type) {
	case float64:
		return 1<<53 <= math.Abs(value) && math.Abs(value) <= 1<<64
	case []any:
		return slices.ContainsFunc(value, mayBeRounded)
	case map[string]any:
		return slices.ContainsFunc(slices.Collect(maps.Values(value)), mayBeRounded)
	}
	return false
}
