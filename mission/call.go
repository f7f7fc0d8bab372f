package mission

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/google/uuid"
	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/proto"
)

const (
	dialTimeout = 15 * time.Second
	// How long a provider that does not pulse may stay silent: as long as Navigators wait.
	providerPatience = 310 * time.Second
	// A provider that has not read the cancel by then learns of it from the reset.
	cancelTimeout = 100 * time.Millisecond
)

// ChatResult is a finished answer. Its Content is the whole text.
type ChatResult struct {
	*proto.ChatCompletedMessage
	Provider proto.DID
	// Model wrote the text. For a cached answer it may not be the provider's own.
	Model string
	// Details are those of all the deltas, joined. They are nil unless the request's options ask for details.
	Details *proto.DeltaDetails
}

// Piece is a part of an answer as it streams. Its reasoning comes before its text, and its tool calls after.
type Piece struct {
	Provider proto.DID
	Model    string
	Text     string
	// Details are nil unless the request's options ask for details.
	Details *proto.DeltaDetails
}

// Chat asks a Star. onDelta, if set, gets the text as it streams; an answer that comes whole, as a
// cached one does, has no deltas. onDelta may be slow. An error from it cancels the mission.
func (c *Caller) Chat(ctx context.Context, want Want, request *proto.ChatRequestMessage, onDelta func(provider proto.DID, text string) error) (*ChatResult, error) {
	if onDelta == nil {
		return c.ChatPieces(ctx, want, request, nil)
	}
	return c.ChatPieces(ctx, want, request, func(piece Piece) error {
		if piece.Text == "" {
			return nil
		}
		return onDelta(piece.Provider, piece.Text)
	})
}

// ChatPieces is Chat for a caller that also wants reasoning, tool calls and log-probabilities as they stream.
func (c *Caller) ChatPieces(ctx context.Context, want Want, request *proto.ChatRequestMessage, onPiece func(Piece) error) (*ChatResult, error) {
	if err := checkSendable(request, proto.MaxChatRequest); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	t := chatTerms(want, request)
	var result *ChatResult
	err := c.dispatch(ctx, t, func(try *attempt) error {
		id, provider := try.bid.MissionId, try.bid.Signer()
		addressed := &proto.ChatRequestMessage{
			MissionId: id, Model: cmp.Or(t.Model, "auto"), Messages: request.Messages, Tools: request.Tools, Artifacts: request.Artifacts,
			DocumentContext: request.DocumentContext, DocumentId: request.DocumentId, Options: request.Options,
		}
		var text strings.Builder
		var details proto.DetailsBuffer
		size := 0
		read := func(pass func(*proto.ChatDeltaMessage)) error {
			return c.converse(ctx, provider, try.bid.ProviderMultiaddrs, addressed, &proto.ChatCancelMessage{MissionId: id}, func(envelope *proto.Envelope) (bool, error) {
				switch payload := envelope.Payload.(type) {
				case *proto.Envelope_ChatDelta:
					text.WriteString(payload.ChatDelta.Delta)
					size += len(payload.ChatDelta.Delta) + details.Add(payload.ChatDelta.Details)
					if size > proto.MaxReadFrame {
						return true, proto.Errorf(proto.InternalError, "the answer is longer than %d bytes", proto.MaxReadFrame)
					}
					try.firstOutput = cmp.Or(try.firstOutput, time.Now())
					pass(payload.ChatDelta)
				case *proto.Envelope_ChatCompleted:
					completed := payload.ChatCompleted
					completed.Content = cmp.Or(text.String(), completed.Content)
					result = &ChatResult{completed, provider, cmp.Or(completed.GetReport().GetModel(), try.bid.OfferedModel), details.Take()}
					return true, nil
				}
				return false, nil
			})
		}
		if onPiece == nil {
			return read(func(*proto.ChatDeltaMessage) {})
		}
		return readAhead(read, func(text string, details *proto.DeltaDetails) error {
			try.committed = true
			err := onPiece(Piece{provider, try.bid.OfferedModel, text, details})
			if err != nil {
				cancel(err)
			}
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return result, nil
}

// ToolResult is what a tool gave.
type ToolResult struct {
	Provider proto.DID
	Value    *proto.DynamicValue
}

// CallTool runs a tool on a Satellite that has it. If that one fails, the call is made again on the
// next bidder, so a tool may run more than once.
func (c *Caller) CallTool(ctx context.Context, want Want, name string, arguments *proto.DynamicValue) (*ToolResult, error) {
	function := &proto.ToolCallFunction{Name: name, Arguments: arguments}
	if err := checkSendable(function, proto.MaxSendFrame); err != nil {
		return nil, err
	}
	var result *ToolResult
	err := c.dispatch(ctx, toolTerms(want, name, c.config.Roster.Peers()), func(try *attempt) error {
		id, provider := try.bid.MissionId, try.bid.Signer()
		request := &proto.ToolCallRequestMessage{MissionId: id, ToolCalls: []*proto.ToolCall{{Id: id, Type: "function", Function: function}}}
		return c.converse(ctx, provider, try.bid.ProviderMultiaddrs, request, &proto.ToolCancelMessage{MissionId: id}, func(envelope *proto.Envelope) (bool, error) {
			if reply := envelope.GetToolResult(); reply != nil {
				result = &ToolResult{provider, reply.Result}
			}
			return result != nil, nil
		})
	})
	return result, err
}

// ListTools asks a provider for its tools and their schemas.
func (c *Caller) ListTools(ctx context.Context, provider proto.DID) ([]*proto.ToolDefinition, error) {
	var list *proto.ToolListResponseMessage
	err := c.converse(ctx, provider, nil, &proto.ToolListRequestMessage{MissionId: uuid.NewString()}, nil, func(envelope *proto.Envelope) (bool, error) {
		list = envelope.GetToolListResp()
		return list != nil, nil
	})
	return list.GetTools(), err
}

// checkSendable spares the swarm an auction for a request that could not be sent.
func checkSendable(request pb.Message, limit int) error {
	if err := proto.Check(request); err != nil {
		return err
	}
	if size := pb.Size(request); size > limit {
		return proto.Errorf(proto.InvalidArguments, "the request has %d bytes; FHS carries less than %.0f MiB", size, float64(limit)/(1<<20))
	}
	return nil
}

// converse sends one request on a new stream, and hands the replies to handle until it is done.
func (c *Caller) converse(ctx context.Context, provider proto.DID, addrs []string, request, cancel pb.Message, handle func(*proto.Envelope) (done bool, err error)) error {
	dialCtx, stopDial := context.WithTimeout(ctx, dialTimeout)
	stream, err := c.config.Swarm.OpenStream(dialCtx, provider, addrs)
	stopDial()
	if err != nil {
		return proto.Errorf(proto.PeerUnreachable, "cannot reach provider %s: %v", provider.Short(), err)
	}
	l := openLink(ctx, stream, c.config.Identity, provider, providerPatience)
	listed, _ := c.config.Roster.Peer(provider)
	l.signDigests.Store(listed.IsFhsnode())
	defer l.reset() // The TypeScript Star needs each finished stream reset.

	// The request follows the handshake at once, which saves a round trip. It is written beside the
	// reading, so that a provider that refuses it early is heard.
	frames, err := l.encode(c.handshake(), request)
	if err != nil {
		return err
	}
	l.tasks.Go(func() { _ = l.write(frames, false) }) // A failure shows in what is read.
	err = readReplies(l, handle)
	if ctx.Err() != nil && err != nil && cancel != nil {
		giveUp := time.AfterFunc(cancelTimeout, func() { _ = stream.Reset() })
		defer giveUp.Stop()
		_ = l.send(cancel)
	}
	return err
}

func (c *Caller) handshake() *proto.HandshakeMessage {
	return &proto.HandshakeMessage{FhsVersion: proto.Version, Beacon: &proto.Beacon{
		FhsVersion: proto.Version,
		Provider: &proto.ProviderIdentity{
			Id: string(c.config.Identity.DID()), Type: proto.ProviderType_PROVIDER_TYPE_MULTI, Tags: []string{proto.DigestTag},
		},
	}}
}

func readReplies(l *link, handle func(*proto.Envelope) (bool, error)) error {
	for {
		envelope, err := l.receive(providerGate{})
		if proto.CodeOf(err) == proto.InvalidArguments {
			// That code would blame the request, and keep it from the next bidder.
			return proto.Errorf(proto.InternalError, "the provider sent a bad frame: %s", proto.AsError(err).Message)
		}
		if err != nil {
			return err
		}
		switch payload := envelope.Payload.(type) {
		case *proto.Envelope_HandshakeAck:
			l.pulse.Extend(min(time.Duration(payload.HandshakeAck.LeaseSeconds)*time.Second, providerPatience))
			l.pulse.Begin()
		case *proto.Envelope_Error:
			return &proto.Error{Code: cmp.Or(payload.Error.Code, proto.InternalError), Message: payload.Error.Message}
		case *proto.Envelope_ChatError:
			return proto.ParseError(payload.ChatError.Error)
		case *proto.Envelope_ToolError:
			return proto.ParseError(payload.ToolError.Error)
		default:
			if done, err := handle(envelope); done {
				return err
			}
		}
	}
}

// providerGate lets through whatever the wire allows: the caller chose this peer, and bounds its own calls.
type providerGate struct{}

func (providerGate) announce(int) error           { return nil }
func (providerGate) inspect([]byte) error         { return nil }
func (providerGate) accept(*proto.Envelope) error { return nil }
