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
	ready := name + " is ready"
	if models := provider.Beacon.GetModels(); len(models) > 0 {
		ready += fmt.Sprintf(", with %.80s", models[0].GetId())
	}
	e.note(checkEngine, Pass, "%s", ready)

	v := trial{caller: n.Caller(), provider: provider, want: mission.Want{Providers: []proto.DID{provider.DID}}}
	run := v.callNothing
	switch {
	case provider.Type() == proto.ProviderType_PROVIDER_TYPE_STAR:
		run = v.chat
	case provider.Beacon.Offers(wire.Tool):
		run = v.embed
	case !own || len(provider.Beacon.ToolNames()) == 0:
		run = nil
	}
	if started := time.Now(); run == nil {
		e.note(checkMission, Skip, "%s has no tool that is known to be harmless; try one with fhsnode call", name)
	} else if result, err := run(ctx); err != nil {
		e.advise(checkMission, Fail, fmt.Sprintf("%s: %.300v", name, err), missionFix(err, n.DID()))
		return
	} else {
		e.note(checkMission, Pass, "%s %s in %s", name, result, time.Since(started).Round(time.Millisecond))
	}
	finding := v.checkTools(ctx)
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

// trial is the doctor's missions on one provider.
type trial struct {
	caller   *mission.Caller
	provider beacon.Peer
	want     mission.Want
}

func (v trial) question(maxTokens int32) *proto.ChatRequestMessage {
	request := &proto.ChatRequestMessage{Messages: []*proto.Message{{Role: "user", Content: "What is the capital of France? Answer in one word."}}}
	if v.provider.Beacon.Offers(proto.CapabilityChatOptions) {
		// A cached answer would show nothing of the engine.
		request.Options = &proto.ChatOptions{NoCache: true, NoStore: true, MaxTokens: &maxTokens}
	}
	return request
}

func (v trial) chat(ctx context.Context) (string, error) {
	const roomToReason = 1024
	result, err := v.caller.Chat(ctx, v.want, v.question(roomToReason), nil)
	if err != nil {
		return "", err
	}
	if strings.TrimSpace(result.Content) == "" {
		return "", errors.New("its answer is empty")
	}
	return fmt.Sprintf("answered %.40q", result.Content), nil
}

func (v trial) embed(ctx context.Context) (string, error) {
	request := wire.Request{Items: []wire.Item{{Key: "doctor", Text: "doctor"}}, Single: true}
	result, err := v.caller.CallTool(ctx, v.want, wire.Tool, request.Value())
	if proto.CodeOf(err) == proto.InvalidArguments { // A fat-station takes no text.
		request.Items[0] = wire.Item{Key: "doctor", Tokens: []int32{100}}
		result, err = v.caller.CallTool(ctx, v.want, wire.Tool, request.Value())
	}
	if err != nil {
		return "", err
	}
	_, err = wire.ParseReply(result.Value, request)
	return fmt.Sprintf("embedded a word in %d dimensions", result.Value.Get("dim").GetIntegerValue()), err
}

// callNothing goes through auction and stream with arguments that fhsnode refuses before any tool runs,
// since an MCP tool may change things.
func (v trial) callNothing(ctx context.Context) (string, error) {
	tool := v.provider.Beacon.ToolNames()[0]
	_, err := v.caller.CallTool(ctx, v.want, tool, proto.List())
	if proto.CodeOf(err) == proto.InvalidArguments {
		err = nil
	}
	return fmt.Sprintf("took a mission for %s, up to checking its arguments (the tool was not run),", tool), err
}

func (v trial) checkTools(ctx context.Context) Finding {
	var err error
	calls := Finding{Verdict: Pass, Detail: "has seen its model call a tool"}
	switch offers := v.provider.Beacon.Offers; {
	case v.provider.Type() != proto.ProviderType_PROVIDER_TYPE_STAR:
		var tools []*proto.ToolDefinition
		if tools, err = v.caller.ListTools(ctx, v.provider.DID); err == nil {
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
		request := v.question(1)
		request.Tools = []*proto.ToolDefinition{{Name: "get_time", InputSchema: &proto.ToolInputSchema{Type: "object"}}}
		if _, err = v.caller.Chat(ctx, v.want, request, nil); err == nil {
			return calls
		} else if proto.CodeOf(err) == proto.UnsupportedCapability {
			return Finding{Verdict: Warn, Detail: "has a model that does not call tools; plain chat works",
				Fix: "use a model whose chat template has tools; llama-server needs --jinja, and vLLM --enable-auto-tool-choice"}
		}
	}
	return Finding{Verdict: Warn, Detail: fmt.Sprintf("could not be asked about tools: %.300v", err), Fix: "run doctor again; if it stays so, see that node's log"}
}
