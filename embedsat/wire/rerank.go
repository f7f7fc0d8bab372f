package wire

import (
	"errors"
	"fmt"

	"github.com/fhsnode/fhsnode/proto"
)

// RerankTool scores documents against a query with a cross-encoder. It is the capability id too.
//
//	{model?, query, documents: [text]}  gives  {model, scores: [number], tokens}
const RerankTool = "rerank"

// RerankRequest is the arguments of one call of [RerankTool].
type RerankRequest struct {
	Model     string // empty for the Satellite's first reranker
	Query     string
	Documents []string // 1 to MaxItems
}

// RerankReply is the result of [RerankTool].
type RerankReply struct {
	Model string
	// Scores holds the model's logit for each document, in the request's order. Higher is more relevant.
	Scores []float64
	// Tokens is how many tokens the model read.
	Tokens int
}

// Value encodes the request.
func (r RerankRequest) Value() *proto.DynamicValue {
	documents := make([]*proto.DynamicValue, len(r.Documents))
	for i, document := range r.Documents {
		documents[i] = proto.String(document)
	}
	return proto.Object(text("model", r.Model), text("query", r.Query), proto.NewField("documents", proto.List(documents...)))
}

// ParseRerankRequest reads a call's arguments. Its errors have the code INVALID_ARGUMENTS.
func ParseRerankRequest(arguments *proto.DynamicValue) (RerankRequest, error) {
	model, ok := optionalText(arguments.Get("model"))
	query, documents := arguments.Get("query").GetStringValue(), arguments.Get("documents").GetListValue().GetValues()
	switch {
	case !ok:
		return RerankRequest{}, invalid("model must be a string")
	case query == "" || len(query) > MaxTextBytes:
		return RerankRequest{}, invalid("query must be a string of 1 to %d bytes", MaxTextBytes)
	case len(documents) == 0 || len(documents) > MaxItems:
		return RerankRequest{}, invalid("documents must be a list of 1 to %d strings, and has %d", MaxItems, len(documents))
	}
	request := RerankRequest{Model: model, Query: query}
	for i, value := range documents {
		document, ok := optionalText(value)
		if !ok || len(document) > MaxTextBytes {
			return RerankRequest{}, invalid("document %d must be a string of at most %d bytes", i+1, MaxTextBytes)
		}
		request.Documents = append(request.Documents, document)
	}
	return request, nil
}

// Value encodes the reply.
func (r RerankReply) Value() *proto.DynamicValue {
	scores := make([]*proto.DynamicValue, len(r.Scores))
	for i, score := range r.Scores {
		scores[i] = proto.Float(score)
	}
	return proto.Object(text("model", r.Model), proto.NewField("scores", proto.List(scores...)), number("tokens", r.Tokens))
}

// ParseRerankReply reads the reply to a request, which must hold a finite score for each document.
func ParseRerankReply(value *proto.DynamicValue, request RerankRequest) (RerankReply, error) {
	reply := RerankReply{Model: clip(value.Get("model").GetStringValue())}
	reply.Tokens, _ = asCount(value.Get("tokens"))
	for _, value := range value.Get("scores").GetListValue().GetValues() {
		score, ok := asNumber(value)
		if !ok {
			return RerankReply{}, errors.New("the reply holds a score that is not a number")
		}
		reply.Scores = append(reply.Scores, score)
	}
	if len(reply.Scores) != len(request.Documents) {
		return RerankReply{}, fmt.Errorf("the reply holds %d scores for %d documents", len(reply.Scores), len(request.Documents))
	}
	return reply, nil
}

// RerankDefinition describes [RerankTool] for tool.list.
func RerankDefinition() *proto.ToolDefinition {
	return &proto.ToolDefinition{
		Name:        RerankTool,
		Description: "Scores how well each document answers a query. Higher is more relevant.",
		InputSchema: &proto.ToolInputSchema{Type: "object", Required: []string{"query", "documents"}, Properties: []*proto.Property{
			property("query", "string", "The question."),
			property("documents", "array", fmt.Sprintf("Up to %d texts.", MaxItems)),
			property("model", "string", "Which of the Satellite's rerankers to use. The default is its first."),
		}},
	}
}
