package chat

import (
	"cmp"
	"net/http"
	"sync"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/fhsnode/fhsnode/beacon"
	"github.com/fhsnode/fhsnode/gateway/internal/catalog"
	"github.com/fhsnode/fhsnode/gateway/internal/reply"
	"github.com/fhsnode/fhsnode/mission"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	headerCache     = "X-FHS-Cache"
	headerProducer  = "X-FHS-Producer"
	headerEntry     = "X-FHS-Cache-Entry"
	headerEstimated = "X-FHS-Estimated"
)

// Service sends requests to the swarm's Stars.
type Service struct {
	Catalog  catalog.Catalog
	Memory   *Memory
	affinity *affinity
}

// NewService returns a Service that calls through the catalog's node.
func NewService(models catalog.Catalog) *Service { return &Service{models, NewMemory(), newAffinity()} }

// prepare settles the request's model, and fits its options to that model's Stars.
func (s *Service) prepare(q *Request, record *reply.Record) (stars func() []beacon.Peer) {
	q.Model = s.Catalog.Resolve(cmp.Or(q.Model, catalog.Auto))
	record.Model = q.Model
	stars = sync.OnceValue(func() []beacon.Peer { return s.Catalog.Stars(q.Model) })
	q.leaveOutTuning(stars, record)
	return stars
}

// Answer has a Star answer the request, and writes the reply. It returns an error only if it has written nothing.
func (s *Service) Answer(w http.ResponseWriter, r *http.Request, q *Request, format Format) error {
	record := reply.RecordOf(w)
	s.prepare(q, record)
	want, turn := s.affinity.find(q)
	stream := newStream(w, format)
	assembly := assembler{answer: Answer{Model: q.Model, Asked: time.Now()}, strict: q.strict, emit: func(Event) {}}
	answer, started := &assembly.answer, false
	start := func(provider proto.DID, model string, report *proto.ChatReport) {
		started, answer.Model = true, cmp.Or(model, q.Model)
		record.Provider, record.Model = provider, answer.Model
		describeSource(w.Header(), q, provider, report)
		assembly.send(Start, nil, "")
	}

	// A request that is not streamed takes no pieces, so another Star can take over until the very end.
	var onPiece func(mission.Piece) error
	if q.Stream {
		want.Waiting, assembly.emit = stream.keepAlive, func(event Event) { format.Write(stream, event) }
		onPiece = func(piece mission.Piece) error {
			return stream.batch(func() error {
				if !started {
					answer.FirstOutput = time.Now()
					start(piece.Provider, piece.Model, nil)
				}
				return assembly.add(piece)
			})
		}
	}
	result, err := s.Catalog.Node.Caller().ChatPieces(r.Context(), want, q.ChatRequestMessage, onPiece)
	stream.stopKeepAlive()
	if err == nil {
		if !started {
			start(result.Provider, result.Model, result.GetReport())
		}
		if !result.GetReport().GetCached() {
			s.affinity.remember(turn, result.Provider)
		}
		err = assembly.finish(result)
		record.PromptTokens, record.CompletionTokens = answer.Usage.Prompt, answer.Usage.Completion
	}

	switch {
	case err != nil && stream.open:
		failure := reply.Explain(s.explain(q, cmp.Or(r.Context().Err(), err)))
		record.Failure = failure.Code
		format.Write(stream, Event{Kind: Fail, Answer: answer, Failure: failure})
		_ = stream.flush()
		// Cut the connection, so that a client which skips the event does not take half an answer for a whole one.
		panic(http.ErrAbortHandler)
	case err != nil:
		return s.explain(q, err)
	case !q.Stream:
		reply.JSON(w, http.StatusOK, format.Whole(answer))
	}
	return nil
}

// explain tells a misspelt model from a swarm that has no Star yet, after which a client should try again.
func (s *Service) explain(q *Request, err error) error {
	if proto.CodeOf(err) != proto.BidTimeout || len(s.Catalog.Stars(q.Model)) > 0 {
		return err
	}
	if names := s.Catalog.Names(proto.CapabilityChat); len(names) > 0 {
		return reply.NoSuchModel(q.Model, proto.CapabilityChat, names)
	}
	return err
}

// describeSource sets the headers that say where an answer comes from. What the Star says goes in only if it parses.
func describeSource(header http.Header, q *Request, provider proto.DID, report *proto.ChatReport) {
	header.Set(reply.HeaderProvider, string(provider))
	switch {
	case report.GetCached():
		header.Set(headerCache, "hit")
		if _, err := proto.DID(report.GetProducer()).PeerID(); err == nil {
			header.Set(headerProducer, report.GetProducer())
		}
		if entry, err := cid.Decode(report.GetCid()); err == nil {
			header.Set(headerEntry, entry.String())
		}
	case q.Options.NoCache:
		header.Set(headerCache, "bypass")
	default:
		header.Set(headerCache, "miss")
	}
}

// CountTokens returns the size of the request's prompt. If none of the model's Stars can count, as
// with Ollama, it estimates, and says so in a header.
func (s *Service) CountTokens(w http.ResponseWriter, r *http.Request, q *Request) (int, error) {
	record := reply.RecordOf(w)
	given := q.Options
	q.Options = &proto.ChatOptions{CountTokens: true, ToolSchemas: given.ToolSchemas, Think: given.Think, ChatTemplateKwargs: given.ChatTemplateKwargs}
	if stars := s.prepare(q, record)(); len(stars) > 0 && (q.HasImages() || !anyOffers(stars, proto.OptionCapability("count_tokens"))) {
		w.Header().Set(headerEstimated, "true")
		return estimateTokens(q), nil
	}
	result, err := s.Catalog.Node.Caller().ChatPieces(r.Context(), mission.Want{}, q.ChatRequestMessage, nil)
	if err != nil {
		return 0, s.explain(q, err)
	}
	record.Provider, record.PromptTokens = result.Provider, int(result.GetReport().GetPromptTokens())
	w.Header().Set(reply.HeaderProvider, string(result.Provider))
	return record.PromptTokens, nil
}

// estimateTokens errs on the high side, since clients use the count to stay within a context.
func estimateTokens(q *Request) int {
	const bytesPerToken, tokensPerMessage, tokensPerImage = 3, 8, 1500
	size, tokens := 0, 0
	for _, message := range q.Messages {
		size += len(message.Content)
		tokens += tokensPerMessage + tokensPerImage*len(message.GetDetails().GetImages())
		for _, call := range message.ToolCalls {
			size += len(call.Function.Name) + len(argumentsOf(call))
		}
	}
	for i, tool := range q.Tools {
		size += len(tool.Name) + len(tool.Description) + len(q.Options.ToolSchemas[i])
	}
	return tokens + size/bytesPerToken
}
