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
	var result *ChatResult
	err := c.dispatch(ctx, chatTerms(want, request), func(try *attempt) error {
		id, provider := try.id, try.peer.DID
		addressed := &proto.ChatRequestMessage{
			MissionId: id, Model: try.asked, Messages: request.Messages, Tools: request.Tools, Artifacts: request.Artifacts,
			DocumentContext: request.DocumentContext, DocumentId: request.DocumentId, Options: request.Options,
		}
		var text strings.Builder
		var details proto.DetailsBuffer
		read := func(pass func(*proto.ChatDeltaMessage)) error {
			return c.converse(ctx, try, addressed, &proto.ChatCancelMessage{MissionId: id}, func(envelope *proto.Envelope) (bool, error) {
				switch payload := envelope.Payload.(type) {
				case *proto.Envelope_ChatDelta:
					text.WriteString(payload.ChatDelta.Delta)
					try.outputBytes += len(payload.ChatDelta.Delta) + details.Add(payload.ChatDelta.Details)
					if try.outputBytes > proto.MaxReadFrame {
						return true, proto.Errorf(proto.InternalError, "the answer is longer than %d bytes", proto.MaxReadFrame)
					}
					try.firstOutput = cmp.Or(try.firstOutput, time.Now())
					pass(payload.ChatDelta)
				case *proto.Envelope_ChatCompleted:
					completed := payload.ChatCompleted
					completed.Content, try.report = cmp.Or(text.String(), completed.Content), completed.Report
					result = &ChatResult{completed, provider, cmp.Or(completed.GetReport().GetModel(), try.model.GetId()), details.Take()}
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
			err := onPiece(Piece{provider, try.model.GetId(), text, details})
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
// next provider, so a tool may run more than once.
func (c *Caller) CallTool(ctx context.Context, want Want, name string, arguments *proto.DynamicValue) (*ToolResult, error) {
	function := &proto.ToolCallFunction{Name: name, Arguments: arguments}
	if err := checkSendable(function, proto.MaxSendFrame); err != nil {
		return nil, err
	}
	var result *ToolResult
	err := c.dispatch(ctx, toolTerms(want, name, pb.Size(function), c.config.Roster.Peers()), func(try *attempt) error {
		id, provider := try.id, try.peer.DID
		request := &proto.ToolCallRequestMessage{MissionId: id, ToolCalls: []*proto.ToolCall{{Id: id, Type: "function", Function: function}}}
		return c.converse(ctx, try, request, &proto.ToolCancelMessage{MissionId: id}, func(envelope *proto.Envelope) (bool, error) {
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
	err := c.converse(ctx, &attempt{peer: c.peer(provider)}, &proto.ToolListRequestMessage{MissionId: uuid.NewString()}, nil, func(envelope *proto.Envelope) (bool, error) {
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
