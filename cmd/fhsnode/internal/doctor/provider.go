package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/embedsat/wire"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/node"
	"github.com/fhsnode/fhsnode/proto"
)

// A slow box can take 90 s to its first token.
const missionPatience = 3 * time.Minute

// checkProvider runs a mission on a provider that advertises. own says that it is this machine's fhsnode.
func (e *exam) checkProvider(ctx context.Context, n *node.Node, provider beacon.Peer, own bool) {
	ctx, cancel := context.WithTimeout(ctx, missionPatience)
	defer cancel()
	name := provider.Type().Label() + " " + provider.DID.Short()
	switch {
	case !n.Caller().Trusts(provider.DID):
		e.note(checkMission, Skip, "%s is a stranger, so nothing is sent to it; to try it, add --provider %s", name, provider.DID)
		return
	case provider.State == beacon.Loading || provider.State == beacon.Down:
		e.advise(checkEngine, Fail, name+" takes no missions, since its engine is loading or down", "run doctor on its machine")
		return
	}
	ready := name + " is ready"
	if provider.State == beacon.Full {
		ready += " but full, so the mission waits its turn"
	}
	if models := provider.ModelIDs(); len(models) > 0 {
		ready += fmt.Sprintf(", with %.80s", models[0])
	}
	e.note(checkEngine, Pass, "%s", ready)

	probe := providerProbe{caller: n.Caller(), provider: provider, want: mission.Want{Providers: []proto.DID{provider.DID}, FailFast: true}}
	started := time.Now()
	result, err := probe.runMission(ctx, own)
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		e.note(checkMission, Skip, "%s has no tool that is known to be harmless; try one with fhsnode call", name)
	case err != nil:
		e.advise(checkMission, Fail, fmt.Sprintf("%s: %.300v", name, err), missionFix(err, n.DID()))
		return
	default:
		e.note(checkMission, Pass, "%s %s in %s", name, result, time.Since(started).Round(time.Millisecond))
	}
	finding := probe.checkTools(ctx)
	finding.Check, finding.Detail = checkTools, name+" "+finding.Detail
	e.Report(finding)
}

func missionFix(err error, caller proto.DID) string {
	switch proto.CodeOf(err) {
	case proto.BidTimeout, proto.Unauthorized:
		return fmt.Sprintf("check that its --allow lists %s, that both clocks are right, and that it is not full", caller)
	case proto.PeerUnreachable:
		return fixAddress
	case proto.Overloaded:
		return "try again when it is less busy, or raise its --slots"
	case proto.UpstreamTimeout:
		return "its engine is hung or too slow: restart it, or use a smaller model"
	default:
		return "its engine is up but cannot answer: see the engine's own log, and check its model and free memory"
	}
}

// providerProbe runs the doctor's missions on one provider.
type providerProbe struct {
	caller   *mission.Caller
	provider beacon.Peer
	want     mission.Want
}

func (p providerProbe) runMission(ctx context.Context, own bool) (string, error) {
	switch {
	case p.provider.Type() == proto.ProviderType_PROVIDER_TYPE_STAR:
		return p.chat(ctx)
	case p.provider.Beacon.Offers(wire.Tool):
		return p.embed(ctx)
	case own && len(p.provider.Beacon.ToolNames()) > 0:
		return p.callWithBadArguments(ctx)
	}
	return "", errors.ErrUnsupported
}

func (p providerProbe) question(maxTokens int32) *proto.ChatRequestMessage {
	request := &proto.ChatRequestMessage{Messages: []*proto.Message{{Role: "user", Content: "What is the capital of France? Answer in one word."}}}
	if p.provider.Beacon.Offers(proto.CapabilityChatOptions) {
		// A cached answer would show nothing of the engine.
		request.Options = &proto.ChatOptions{NoCache: true, NoStore: true, MaxTokens: &maxTokens}
	}
	return request
}

func (p providerProbe) chat(ctx context.Context) (string, error) {
	const roomToReason = 1024
	result, err := p.caller.Chat(ctx, p.want, p.question(roomToReason), nil)
	if err != nil {
		return "", err
	}
	if strings.TrimSpace(result.Content) == "" {
		return "", errors.New("its answer is empty")
	}
	return fmt.Sprintf("answered %.40q", result.Content), nil
}

func (p providerProbe) embed(ctx context.Context) (string, error) {
	request := wire.Request{Items: []wire.Item{{Key: "doctor", Text: "doctor"}}, Single: true}
	result, err := p.caller.CallTool(ctx, p.want, wire.Tool, request.Value())
	if proto.CodeOf(err) == proto.InvalidArguments { // A fat-station takes no text.
		request.Items[0] = wire.Item{Key: "doctor", Tokens: []int32{100}}
		result, err = p.caller.CallTool(ctx, p.want, wire.Tool, request.Value())
	}
	if err != nil {
		return "", err
	}
	_, err = wire.ParseReply(result.Value, request)
	return fmt.Sprintf("embedded a word in %d dimensions", result.Value.Get("dim").GetIntegerValue()), err
}

// callWithBadArguments goes through auction and stream with arguments that fhsnode refuses before any tool runs,
// since an MCP tool may change things.
func (p providerProbe) callWithBadArguments(ctx context.Context) (string, error) {
	tool := p.provider.Beacon.ToolNames()[0]
	_, err := p.caller.CallTool(ctx, p.want, tool, proto.List())
	if proto.CodeOf(err) == proto.InvalidArguments {
		err = nil
	}
	return fmt.Sprintf("took a mission for %s, up to checking its arguments (the tool was not run),", tool), err
}

func (p providerProbe) checkTools(ctx context.Context) Finding {
	var err error
	calls := Finding{Verdict: Pass, Detail: "has seen its model call a tool"}
	switch offers := p.provider.Beacon.Offers; {
	case p.provider.Type() != proto.ProviderType_PROVIDER_TYPE_STAR:
		var tools []*proto.ToolDefinition
		tools, err = p.caller.ListTools(ctx, p.provider.DID)
		if err == nil {
			names := make([]string, len(tools))
			for i, tool := range tools {
				names[i] = tool.Name
			}
			slices.Sort(names)
			return Finding{Verdict: Pass, Detail: fmt.Sprintf("lists %.300s", strings.Join(names, ", "))}
		}
	case offers(proto.CapabilityChatTools):
		return calls
	case !offers(proto.CapabilityChatOptions):
		return Finding{Verdict: Skip, Detail: "does not say whether its model calls tools"}
	default:
		// The Star may still be testing its model, and holds back a request with a tool until it knows.
		request := p.question(1)
		request.Tools = []*proto.ToolDefinition{{Name: "get_time", InputSchema: &proto.ToolInputSchema{Type: "object"}}}
		_, err = p.caller.Chat(ctx, p.want, request, nil)
		if err == nil {
			return calls
		} else if proto.CodeOf(err) == proto.UnsupportedCapability {
			return Finding{Verdict: Warn, Detail: "has a model that does not call tools; plain chat works",
				Fix: "use a model whose chat template has tools; llama-server needs --jinja, and vLLM --enable-auto-tool-choice"}
		}
	}
	return Finding{Verdict: Warn, Detail: fmt.Sprintf("could not be asked about tools: %.300v", err), Fix: "run doctor again; if it stays so, see that node's log"}
}
